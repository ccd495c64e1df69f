// Questions and short notices. A dialog lies outside the live page, so no update touches its form.

import { h, render } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 6000;
let toastTimer;

export function toast(text, tone) {
  const place = document.querySelector("#toast");
  render(place, h("p", { "data-tone": tone }, sentence(text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(place), TOAST_MS);
}

/** `faults` has what is wrong with each field, by its name. */
export function field(label, control, faults, hint) {
  const { name } = control.props;
  const fault = faults.get(name);
  const [id, about] = [`field-${name}`, `about-${name}`];
  const props = { ...control.props, id, "aria-describedby": about, "aria-invalid": fault && "true" };
  return h("div.field", { key: name },
    h("label", { for: id }, label),
    { ...control, props },
    fault ? h("small.fault", { id: about, role: "alert" }, sentence(fault)) : hint && h("small", { id: about }, hint));
}

export const input = (name, props) => h("input", { name, autocomplete: "off", autocapitalize: "none", spellcheck: "false", ...props });

/** `options` are pairs of a value and its text. */
export const choice = (name, options, chosen, props) =>
  h("select", { name, ...props }, options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

/**
 * A form that calls `submit` with its values. If that throws, it stays open and shows why.
 * `fields` and `ready` are asked anew at each drawing, and `edited` is told of every edit.
 */
export class Dialog {
  #element = document.body.appendChild(document.createElement("dialog"));
  #question;
  #error = null;
  #sent = false;

  constructor(question) {
    this.#question = { ready: () => true, ...question };
    this.#element.ariaLabel = question.title;
    this.#element.oncancel = () => !this.#sent;
    /** Resolves to whether it was submitted. */
    this.closed = new Promise((resolve) => {
      this.#element.onclose = () => {
        this.#element.remove();
        resolve(this.#element.returnValue === "submitted");
      };
    });
    this.show();
    this.#element.showModal();
  }

  get open() {
    return this.#element.open;
  }

  get values() {
    return Object.fromEntries(new FormData(this.#element.querySelector("form")));
  }

  /** Draws it again, with `error` beside the fields that it concerns, or else below them. */
  show(error = null) {
    const { title, text, fields, confirm, danger, ready, edited, cancelFirst } = this.#question;
    const faults = new Map(Object.entries(error?.fields ?? {}).map(([path, fault]) => this.#place(path, fault)));
    this.#error = error;
    this.#element.closedBy = this.#sent ? "none" : "closerequest";
    render(this.#element, h("form", { novalidate: true, onsubmit: this.#onsubmit, oninput: edited },
      h("h2", null, title),
      text && h("p", null, text),
      fields(faults),
      error && (!faults.size || faults.has(undefined)) && h("p.fault", { role: "alert" }, sentence(error.message)),
      h("div.buttons", null,
        h("button", { type: "button", disabled: this.#sent, autofocus: cancelFirst, onclick: () => this.#element.close() }, "Cancel"),
        h(danger ? "button.danger" : "button.primary", { "aria-disabled": String(this.#sent || !ready()) }, confirm))));
    for (const wrong of this.#element.querySelectorAll("details:has([aria-invalid])")) wrong.open = true;
  }

  /** The innermost part of a path such as `add_arms[0].ramp_s` that the form has a field for. */
  #place(path, fault) {
    const name = path.split(/[.[\]]/).findLast((part) => Object.hasOwn(this.values, part));
    return [name, path.endsWith(name) ? fault : `${path}: ${fault}`];
  }

  #onsubmit = async (event) => {
    event.preventDefault();
    if (this.#sent || !this.#question.ready()) return;
    this.#sent = true;
    this.show();
    try {
      if ((await this.#question.submit(this.values)) !== false) return this.#element.close("submitted");
    } catch (error) {
      this.#error = error;
    }
    this.#sent = false;
    this.show(this.#error);
    this.#element.querySelector("[aria-invalid]")?.focus();
  };
}

export const ask = (question) => new Dialog(question).closed;
