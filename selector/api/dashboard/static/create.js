// The form for a new experiment.

import { asOperator } from "./access.js";
import { experimentPath } from "./api.js";
import { ask, field, input } from "./dialog.js";
import { h } from "./dom.js";
import { optionFields, optionReaders } from "./options.js";
import { Mistyped, names, readAll } from "./parse.js";
import { linkTo } from "./parts.js";

const fields = (faults) => [
  field("Name", input("experiment", { placeholder: "home" }), faults),
  field("Arms", h("textarea", { name: "arms", rows: 3, placeholder: "logistic, gbdt" }), faults, "Parted by commas or lines."),
  h("details", null, h("summary", null, "Options"), optionFields(faults)),
];

function pathSegment(name) {
  if (/\/|^\.{0,2}$/.test(name)) throw new Error("A name cannot be blank, a dot or two, or hold a slash.");
  return name;
}

async function submit(form) {
  const { experiment: name, ...body } = readAll(form, { experiment: pathSegment, arms: names, ...optionReaders(form) });
  try {
    // Revision 0 is "does not exist": without it, a PUT would replace an experiment's arms.
    await asOperator({ method: "PUT", path: experimentPath(name), body, revision: 0 });
  } catch (error) {
    throw error.status === 412 ? new Mistyped({ experiment: "An experiment has that name already." }) : error;
  }
  location.hash = linkTo(name);
}

export function createButton() {
  const onclick = () => ask({ title: "New experiment", fields, confirm: "Create", submit });
  return h("button.primary", { onclick }, "New experiment");
}
