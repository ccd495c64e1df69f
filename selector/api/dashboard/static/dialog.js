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

export const field = (label, control, hint) =>
  h("label.field", null, h("span", null, label), control, hint && h("small", null, hint));

/**
 * Calls `submit` with the form's values. If that throws, the form stays open and shows why.
 * Resolves to whether it was submitted.
 */
export function ask({ title, text, fields, confirm, danger, submit }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    draw();
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close("submitted");
    } catch (error) {
      busy = false;
      // The answer may come after the dialog was dismissed.
      if (dialog.open) draw(error);
      else toast(error.message, "bad");
    }
  }

  function draw(error) {
    const button = danger ? "button.danger" : "button.primary";
    render(dialog, h("form", { onsubmit },
      h("h2", null, title),
      text && h("p", null, text),
      fields,
      error && h("p.fault", { role: "alert" }, sentence(error.message)),
      h("div.buttons", null,
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h(button, { "aria-disabled": String(busy) }, confirm))));
  }

  draw();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "submitted");
    };
  });
}
