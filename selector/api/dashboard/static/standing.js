// What the report says in words: the verdict or why there is none, what is in force, and warnings.

import { isLive, measurement } from "./arms.js";
import { describeKind } from "./attention.js";
import { excludeButton } from "./controls.js";
import { h } from "./dom.js";
import { count, moment, percent, plural, sentence } from "./format.js";
import { named } from "./parts.js";

const NAMED_SHARES = 3;

const callout = (tone, title, text, ...more) =>
  h("div.callout", { "data-tone": tone }, h("p", null, h("strong", null, title), " ", text), more);

export function standing(report) {
  const { state, pinned, reopened, verdict, options } = report;
  if (state === "archived") return callout("plain", "Archived.", "It serves no traffic, and its figures stay.");
  return [
    report.warnings.map((warning) => warningCallout(report, warning)),
    verdictOrWhyNot(report),
    reopened && !verdict && callout("warn", `Reopened at ${moment(reopened.at)}.`,
      [reopened.winner != null && ["The verdict for ", named(reopened.winner), " no longer stands. "], sentence(reopened.cause)]),
    pinned != null && callout("warn", ["Pinned to ", named(pinned), "."],
      ["The pin comes before the statistics, a pause and a verdict. ", trafficNow(report)]),
    state === "paused" && pinned == null && callout("plain", "Paused.", ["The shares are frozen, and counting goes on. ", trafficNow(report)]),
    options.mode === "observe" && callout("plain", "Observing only.",
      "Select serves the control, and the statistics come from the ad server's own assignments."),
  ];
}

function warningCallout(report, { kind, message, span }) {
  const { label, tone } = describeKind(kind);
  return callout(tone, `${label}.`, sentence(message), span && excludeButton(report, span));
}

function verdictOrWhyNot(report) {
  const { verdict, why_not_stopped: why } = report;
  if (verdict?.promoted) {
    const out = !isLive(report.arms.find(({ name }) => name === verdict.winner));
    return callout(out ? "warn" : "good", [named(verdict.winner), out ? " won, but is disabled." : " won."],
      [grounds(report), " ", trafficNow(report)]);
  }
  if (verdict) return callout("good", "A verdict waits for you.", [why, " ", grounds(report)]);
  if (!why || report.pinned != null || report.state === "paused") return null;
  // A warning that holds the verdict is on the page already.
  const brief = report.warnings.reduce((text, { message }) => text.replace(message, ""), why);
  return callout("plain", "Why it has not stopped:", sentence(brief), progress(report));
}

/** What decided it then, which today's figures need not repeat. */
function grounds({ verdict: { reason, at, evidence }, options }) {
  const when = `At ${moment(at)}`;
  if (reason === "manual") return `An operator chose it at ${moment(at)}.`;
  if (reason === "no_difference") return `${when} no other arm was likely to be over ${+(options.tolerance * 100).toFixed(1)}% better.`;
  return `${when} it was ${percent(evidence.pbest)} likely to be best, on ${plural(evidence.impressions, "impression")}.`;
}

/** From the shares that select uses, so that it holds whatever controls are combined. */
function trafficNow({ arms }) {
  const live = arms.filter(isLive).sort((a, b) => b.probability - a.probability);
  const first = live.slice(0, NAMED_SHARES).filter(({ probability }) => probability > 0);
  const rest = live.slice(first.length);
  const left = rest.reduce((sum, { probability }) => sum + probability, 0);
  const parts = first.map(({ name, probability }) => [named(name), ` ${percent(probability)}`]);
  if (rest.length) parts.push([rest.length > 1 ? plural(rest.length, "other") : named(rest[0].name), left ? ` ${percent(left)}` : " none"]);
  return ["Traffic now: ", parts.map((part, index) => [index > 0 && ", ", part]), "."];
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
