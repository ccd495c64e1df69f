// Each arm's outcomes, and where it stands against the guardrails.

import { OTHERS } from "./arms.js";
import { h } from "./dom.js";
import { amount, change, count, liftRange, percent, tooEarly } from "./format.js";
import { writeGuardrail } from "./options.js";
import { armName, card, cell, interval, named, table } from "./parts.js";

const STATES = { open: ["Open", null], passed: ["Within", "good"], breached: ["Breached", "bad"] };

const armRow = ({ name }, colours, ...cells) => {
  const colour = colours.get(name) ?? OTHERS;
  return h("tr", { key: name, "--colour": `var(${colour})` },
    h("th", { scope: "row" }, armName(name, colour)), cells);
};

/** `arms` are those that the table of arms shows. */
export function outcomesCard(report, arms, colours) {
  const names = Object.keys(report.arms[0].outcomes);
  return names.length > 0 && arms.length > 0 && card("Outcomes", "Rates allow for the events that are still to come",
    names.map((name) => outcomeTable(name, name === report.options.reward, arms, colours)));
}

function outcomeTable(name, isReward, arms, colours) {
  // Before the first event, a rate is only the prior, and nothing says how long events take.
  const known = arms.some((arm) => arm.outcomes[name].events) ? arms.filter((arm) => arm.impressions) : [];
  const ends = known.flatMap((arm) => arm.outcomes[name].interval);
  const range = [Math.min(...ends), Math.max(...ends)];
  const [label, scale] = range[1] < 0.1 ? ["Per 1,000", 1000] : ["Per impression", 1];
  const write = (rate) => amount(rate * scale);
  const rows = arms.map((arm) => {
    const { events, total, rate, interval: bounds, to_come: toCome } = arm.outcomes[name];
    const shown = known.includes(arm);
    return armRow(arm, colours,
      cell("Events", count(events)),
      cell("Total", amount(total)),
      cell("Still to come", shown ? percent(toCome) : "–"),
      cell(label, shown ? write(rate) : "–"),
      h("td.middle", null, shown ? interval(bounds, rate, range, write) : h("span.note", null, "No events yet")));
  });
  const headings = [["Arm"], ["Events", "number"], ["Total", "number"], ["Still to come", "number"], [label, "number"], ["95% interval", "middle"]];
  return h("div.outcome", { key: name },
    h("h3", null, named(name), isReward && h("span.mark", null, "reward")), table(headings, rows, { "aria-label": name }));
}

/** An arm in breach shows even if the table of arms has it further down. */
export function guardrailsCard(report, shown, colours) {
  const inBreach = report.arms.filter((arm) => arm.guardrails.some(({ state }) => state === "breached"));
  const arms = [...new Set([...inBreach, ...shown])].filter((arm) => arm.guardrails.length);
  return arms.length > 0 && card("Guardrails", ["Each outcome per impression, against ", named(report.options.control)],
    arms[0].guardrails.map((_, index) => guardrailTable(index, arms, colours)));
}

function guardrailTable(index, arms, colours) {
  const rows = arms.map((arm) => {
    const { lift, interval: bounds, state } = arm.guardrails[index];
    const [label, tone] = STATES[state];
    const early = state === "open" && (!arm.impressions || tooEarly(bounds));
    return armRow(arm, colours,
      cell("Difference", early ? "–" : change(lift)),
      cell("Interval", early ? "Too early to say" : liftRange(bounds)),
      cell("State", h("span.mark", { "data-tone": tone }, label)));
  });
  const title = writeGuardrail(arms[0].guardrails[index]);
  const headings = [["Arm"], ["Difference", "number"], ["Interval", "number"], ["State", "number"]];
  return h("div.outcome", null, h("h3", null, named(title)), table(headings, rows, { "aria-label": title }));
}
