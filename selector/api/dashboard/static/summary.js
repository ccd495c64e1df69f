// What the report says in words and headline figures.

import { measurement } from "./arms.js";
import { h } from "./dom.js";
import { amount, change, count, ctr, percent, plural, reward, signed, signedAmount } from "./format.js";
import { card, cell, figure, named, table } from "./parts.js";

const REASONS = {
  pbest: "It is very probably the best arm.",
  no_difference: "No other arm is likely to be better by enough to matter.",
  manual: "An operator chose it.",
};

const callout = (tone, title, ...content) =>
  h("div.callout", { "data-tone": tone }, h("p", null, h("strong", null, title), " ", content[0]), content.slice(1));

export function standing(report) {
  return [
    verdictOrWhyNot(report),
    report.pinned != null && callout("warn", ["Pinned to ", named(report.pinned), "."],
      "It gets the traffic, whatever the statistics say."),
    report.options.mode === "observe" && callout("plain", "Observing only.",
      "Select serves the control, and the statistics come from the ad server's own assignments."),
    report.warnings.map(({ message }) => callout("warn", "Warning.", message)),
  ];
}

function verdictOrWhyNot(report) {
  if (report.state === "archived") return callout("plain", "Archived.", "It serves no traffic, and its figures stay.");
  if (report.winner != null) return callout("good", [named(report.winner), " won."], REASONS[report.stop_reason]);
  if (!report.why_not_stopped) return null;
  return callout(report.verdict ? "warn" : "plain", "Why it has not stopped:", report.why_not_stopped, progress(report));
}

function progress(report) {
  const measured = measurement(report);
  if (!measured) return null;
  const { waiting, done, needed } = measured;
  const text = done < needed ? `${count(done)} of ${plural(needed, "impression")}` : "waiting for clicks";
  return h("label.progress", null,
    h("span", null, `Forced measurement: ${text}, ${plural(waiting, "arm")} to go`),
    h("progress", { value: done, max: needed }));
}

export function headlines(report) {
  const { impressions, clicks, lift, holdout } = report;
  return h("dl.card.figures", null,
    figure("Impressions", count(impressions), plural(report.arms.length, "arm")),
    figure("Clicks", count(clicks), impressions ? `${ctr(clicks / impressions)} CTR` : null),
    report.options.reward === "value" && figure("Value", amount(report.arms.reduce((sum, arm) => sum + arm.value, 0))),
    figure(report.options.reward === "value" ? "Value gained" : "Clicks gained", gain(report),
      "over an even split, estimated"),
    leader(report),
    lift && clicks > 0 && figure("Lift", change(lift.estimate),
      [named(lift.arm), " over ", named(lift.over), h("br"), evidence(lift.interval, report.lift_established)],
      report.lift_established ? "good" : null),
    holdout && holdoutFigure(holdout));
}

export function gain({ impressions, clicks_gained: clicks, value_gained: value }) {
  if (!impressions || (clicks ?? value) == null) return "–";
  return clicks == null ? signedAmount(value) : signed(clicks);
}

/** The winner, or else the arm in front, once there is something to go by. */
export const frontRunner = (report) =>
  report.arms.find(({ name }) => name === (report.winner ?? (report.clicks ? report.leader : null)));

function leader(report) {
  const arm = frontRunner(report);
  const label = report.winner == null ? "Leader" : "Winner";
  return arm ? figure(label, named(arm.name), `${percent(arm.pbest)} likely to be best`) : figure(label, "–");
}

const evidence = ([low, high], established) =>
  `${change(low)} to ${change(high)}, ${established ? "established" : "not\u00a0established"}`;

function holdoutFigure({ impressions, lift, interval, lift_established: established }) {
  const size = `${plural(impressions, "impression")} held out`;
  if (lift == null) return figure("Lift over holdout", "–", size);
  return figure("Lift over holdout", change(lift), [size, h("br"), evidence(interval, established)],
    established && lift > 0 ? "good" : null);
}

export function segments(report) {
  if (!report.segments.length) return null;
  const { label, write } = reward(report);
  const rows = report.segments.map(({ feature, category, impressions, best, pbest, rate }) =>
    h("tr", null,
      h("th", { scope: "row" }, h("span.note", null, named(feature), " = "), named(category)),
      h("td", { "data-label": "Best arm" }, best == null ? h("span.note", null, "Not seen yet") : named(best)),
      cell("pbest", best == null ? "–" : percent(pbest)),
      cell(label, best == null ? "–" : write(rate)),
      cell("Impressions", count(impressions))));
  const headings = [["Segment"], ["Best arm"], ["pbest", "number"], [label, "number"], ["Impressions", "number"]];
  return card("Segments", "The best arm for each category", table(headings, rows));
}
