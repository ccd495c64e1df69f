// The report's headline figures, and its segments.

import { h } from "./dom.js";
import { change, count, ctr, gain, liftRange, measure, percent, plural, rewardUnit, sentence, tooEarly, verdictIn } from "./format.js";
import { card, cell, figure, large, named, table } from "./parts.js";

export function headlines(report) {
  const { impressions, clicks, holdout, arms } = report;
  return h("dl.card.figures", null,
    figure("Impressions", large(impressions), plural(arms.filter((arm) => !arm.retired).length, "arm")),
    figure("Clicks", large(clicks), impressions ? `${ctr(clicks / impressions)} CTR` : null),
    valueFigure(report),
    gainFigure(report),
    leaderFigure(report),
    liftFigure(report),
    holdout && holdoutFigure(holdout));
}

/** The reward's total, or where the reward is clicks, the revenue from bids. */
function valueFigure({ arms, options: { reward } }) {
  if (arms.every(({ value }) => value == null)) return null;
  const label = reward === "click" ? "Revenue" : sentence(rewardUnit(reward));
  return figure(label, large(arms.reduce((sum, arm) => sum + arm.value, 0), true));
}

function gainFigure({ impressions, clicks_gained: clicks, value_gained: value, gained_interval: bounds, options }) {
  const label = `${sentence(rewardUnit(options.reward))} gained`;
  if (!impressions || bounds == null) return figure(label, "–", impressions ? "needs each impression's probability" : null);
  return figure(label, gain(clicks ?? value), ["over an even split", h("br"), bounds.map(gain).join(" to ")]);
}

function leaderFigure({ arms, verdict, leader, clicks, days_to_verdict: wait }) {
  if (verdict) {
    const { winner, reason, evidence } = verdict;
    const notes = { manual: "chosen by an operator", no_difference: "no rival is much better" };
    return figure("Winner", named(winner), notes[reason] ?? `${percent(evidence.pbest)} likely to be best when decided`);
  }
  const arm = clicks > 0 && arms.find(({ name }) => name === leader);
  if (!arm) return figure("Leader", "–");
  return figure("Leader", named(arm.name), [`${percent(arm.pbest)} likely to be best`, wait > 0 && [h("br"), verdictIn(wait)]]);
}

/** A verdict's own lift allows for the winner having been picked, and the running one does not. */
function liftFigure({ verdict, lift, lift_established: established, clicks }) {
  const decided = verdict?.evidence;
  if (decided?.lift_interval && decided.lift_over != null) {
    const between = [named(verdict.winner), " over ", named(decided.lift_over)];
    return lifted("Lift at the verdict", between, decided.lift, decided.lift_interval, decided.lift_established);
  }
  return lift && clicks > 0 && lifted("Lift", [named(lift.arm), " over ", named(lift.over)], lift.estimate, lift.interval, established);
}

function holdoutFigure({ impressions, clicks, ctr: rate, lift, interval, lift_established: established }) {
  const held = `Held out: ${plural(impressions, "impression")}, ${plural(clicks, "click")}${impressions ? `, ${ctr(rate)} CTR` : ""}`;
  return lifted("Lift over holdout", held, lift, interval, established);
}

function lifted(label, note, estimate, bounds, established) {
  if (estimate == null || (!established && tooEarly(bounds))) return figure(label, h("span.unsure", null, "Too early to say"), note);
  const evidence = `${liftRange(bounds)}, ${established ? "established" : "not\u00a0established"}`;
  return figure(label, change(estimate), [note, h("br"), evidence], established && estimate > 0 ? "good" : null);
}

export function segments(report) {
  if (!report.segments.length) return null;
  const { label, write } = measure(report.options.reward);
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
