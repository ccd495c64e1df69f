// The form for a new experiment.

import { asAdmin } from "./access.js";
import { experimentPath } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { linkTo } from "./parts.js";

const number = (name, props) => h("input", { name, type: "number", step: "any", min: 0, ...props });
const choice = (name, options) =>
  h("select", { name }, Object.entries(options).map(([value, text]) => h("option", { value }, text)));

const fields = () => [
  field("Name", h("input", { name: "name", required: true, autocomplete: "off", placeholder: "home" })),
  field("Arms", h("textarea", { name: "arms", required: true, rows: 4, placeholder: "logistic\ngbdt" }),
    "One name per line."),
  h("details", null, h("summary", null, "Options"), h("div.pairs", null,
    field("Reward", choice("reward", { click: "Clicks", value: "Value of the clicks" })),
    field("On a verdict", choice("on_verdict", { promote: "Promote the winner", alert: "Wait for an operator" })),
    field("Practical difference", number("practical_difference", { placeholder: 0.001 }),
      "0.001 forces 1,000 impressions an arm."),
    field("Click window, seconds", number("click_window_s", { placeholder: 1800 }), "Cannot be changed later."),
    field("Stop at pbest", number("stop_threshold", { value: 0.95 }), "If empty, it never stops."),
    field("Control arm", h("input", { name: "control", autocomplete: "off" })),
    field("Holdout", number("holdout", { placeholder: 0 }), "The share of units kept on the control."))),
];

/** What is left empty is left out, and takes the server's default. */
function specOf(form) {
  const optional = (text) => (text === "" ? undefined : Number(text));
  return {
    arms: form.arms.split("\n").map((line) => line.trim()).filter(Boolean),
    reward: form.reward,
    on_verdict: form.on_verdict,
    practical_difference: optional(form.practical_difference),
    click_window_s: optional(form.click_window_s),
    stop_threshold: optional(form.stop_threshold) ?? null,
    control: form.control.trim() || undefined,
    holdout: optional(form.holdout),
  };
}

async function submit(form) {
  const name = form.name.trim();
  // Such a name would not reach the server as one part of the path.
  if (/\/|^\.{0,2}$/.test(name)) throw new Error("A name cannot be blank, a dot or two, or hold a slash.");
  try {
    // Revision 0 is "does not exist": without it, a PUT would replace an experiment's arms.
    await asAdmin("PUT", experimentPath(name), specOf(form), 0);
  } catch (error) {
    throw error.status === 412 ? new Error("An experiment has that name already.") : error;
  }
  location.hash = linkTo(name);
}

export function createButton() {
  const onclick = () => ask({ title: "New experiment", fields: fields(), confirm: "Create", submit });
  return h("button.primary", { onclick }, "New experiment");
}
