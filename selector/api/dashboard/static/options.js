// An experiment's options as the fields of a form.

import { choice, field, input } from "./dialog.js";
import { h } from "./dom.js";
import { guardrail, lines, optional, outcome, percentage, readAll, seconds } from "./parse.js";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

const writePercent = (share) => `${Number((share * 100).toPrecision(12))}`;
const writeLift = (lift) => `${lift < 0 ? "−" : "+"}${writePercent(Math.abs(lift))}%`;

function writeSeconds(total) {
  const [size, unit] = UNITS.find(([size]) => total > 0 && total % size === 0) ?? [1, "s"];
  return `${total / size} ${unit}`;
}

const writeOutcome = ({ name, after, window_s: within }) =>
  `${name} after ${after}${within ? ` within ${writeSeconds(within)}` : ""}`;

export const writeGuardrail = ({ outcome: name, min_lift: least, max_lift: most }) =>
  `${name}${least == null ? "" : ` at least ${writeLift(least)}`}${most == null ? "" : ` at most ${writeLift(most)}`}`;

const TEXT = { read: String, write: String };
const TIME = { read: seconds, write: writeSeconds };
const percent = (low, high) => ({ read: percentage(low, high), write: writePercent });
const list = (read, write) => ({ read: lines(read), write: (items) => items.map(write).join("\n"), blank: [], multiline: true });

/** No threshold is as low as 1%, so 0.95 can only mean 95%. */
const threshold = (text) => percentage(50.1, 99.9999)(/^0?[.,]\d+$/.test(text) ? `${text}e2` : text);

// `blank` is what an empty field means; without it, the option is left as it is. `fixed` ones cannot
// change later. `initial` is what a new experiment's form starts with.
const OPTIONS = {
  reward: { ...TEXT, label: "Reward", placeholder: "click", hint: "click, value, or an outcome's name.", fixed: true },
  click_window_s: { ...TIME, label: "Click window", placeholder: "30 min", hint: "Cannot be changed later.", fixed: true },
  control: { ...TEXT, label: "Control arm", blank: null, hint: "Lifts and guardrails compare with it." },
  on_verdict: { ...TEXT, label: "On a verdict", choices: { promote: "Promote the winner", alert: "Wait for an operator" } },
  stop_threshold: { read: threshold, write: writePercent, label: "Stop at pbest, %", blank: null, initial: "95", hint: "If empty, it never stops." },
  min_duration_s: { ...TIME, label: "Shortest run", placeholder: "1 d", hint: "No verdict comes sooner." },
  tolerance: { ...percent(0.1, 100), label: "Tolerance, %", placeholder: "5", hint: "A smaller lift counts as none." },
  watch: { ...percent(0, 50), label: "Watch, %", placeholder: "1", hint: "Traffic that rivals keep after a verdict." },
  practical_difference: { ...percent(1e-7, 100), label: "Practical difference, % points", placeholder: "0.1", hint: "0.1 forces 1,000 impressions an arm." },
  holdout: { ...percent(0, 99.9), label: "Holdout, %", placeholder: "0", hint: "Units that are kept on the control." },
  floor: { ...percent(0, 50), label: "Floor, %", blank: null, placeholder: "automatic", hint: "The least traffic for each arm." },
  half_life_s: { ...TIME, label: "Half-life", blank: null, placeholder: "none", hint: "Older evidence fades at this pace." },
  outcomes: { ...list(outcome, writeOutcome), label: "Outcomes", placeholder: "purchase after click within 7 d", hint: "One a line." },
  guardrails: { ...list(guardrail, writeGuardrail), label: "Guardrails", placeholder: "hide at most +20%\nclick at least -5%", hint: "One a line, against the control." },
};

const offered = (current) => Object.entries(OPTIONS).filter(([, { fixed }]) => !(current && fixed));

function textOf(name, current) {
  const { write, initial = "" } = OPTIONS[name];
  if (!current) return initial;
  return current[name] == null ? "" : write(current[name]);
}

/** Without `current` options, they are for a new experiment. */
export const optionFields = (faults, current) =>
  h("div.pairs", null, offered(current).map(([name, option]) =>
    field(option.label, controlFor(name, option, textOf(name, current)), faults, option.hint)));

function controlFor(name, { choices, multiline, placeholder }, text) {
  if (choices) return choice(name, Object.entries(choices), text);
  return multiline ? h("textarea", { name, rows: 2, placeholder }, text) : input(name, { value: text, placeholder });
}

/** A reader for each field that was edited, so that the rest stay as the server has them. */
export function optionReaders(form, current) {
  const edited = offered(current).filter(([name]) => form[name].trim() !== textOf(name, current));
  return Object.fromEntries(edited.map(([name, { read, blank }]) => [name, optional(read, blank)]));
}

export const changedOptions = (form, current) => readAll(form, optionReaders(form, current));
