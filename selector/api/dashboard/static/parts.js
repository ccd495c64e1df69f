// Small pieces that several views use.

import { h } from "./dom.js";
import { amount, brief, count, moment, sentence } from "./format.js";

export const linkTo = (name) => `#${new URLSearchParams({ experiment: name })}`;

/** A user's name for something, isolated so that right-to-left text cannot reorder its neighbours. */
export const named = (name) => h("bdi", null, name);

export const stateBadge = (state) => h("span.state", { "data-state": state }, sentence(state));

export const swatch = (colour) => h("span.swatch", { "--colour": `var(${colour})` });

export const armName = (name, colour) => h("div.arm", null, swatch(colour), named(name));

export const card = (title, note, ...content) =>
  h("section.card", { key: title, "aria-label": title },
    h("header", null, h("h2", null, title), note && h("p.note", null, note)),
    content);

export const blank = (title, ...content) => h("div.card.blank", null, h("h2", null, title), content);

export const figure = (label, value, note, tone) =>
  h("div.figure", { key: label, "data-tone": tone },
    h("dt", null, label), h("dd.value", null, value), note && h("dd.note", null, note));

/** A total that fits its place however large it is. The pointer shows all its digits. */
export function large(number, fractional = false) {
  const write = fractional ? amount : count;
  return number == null ? "–" : h("span", { title: write(number) }, brief(number, write));
}

/** An interval and its estimate, on a scale from `min` to `max`. */
export function interval([low, high], estimate, [min, max], write) {
  const at = (rate) => Math.min(Math.max((rate - min) / (max - min || 1), 0), 1);
  return h("div.interval", null,
    h("span", null, write(low)),
    h("div.track", { "--low": at(low), "--high": at(high), "--mean": at(estimate) }, h("span.unseen", null, " to ")),
    h("span", null, write(high)));
}

export const revisionLine = ({ revision, at, action, changes, actor, reason }) =>
  h("li.revision", { key: revision },
    h("span.mark", { title: `Revision ${revision}` }, revision),
    h("span", null, sentence(changes.join("; ") || action), reason && h("q", null, named(reason))),
    h("span.note", null, actor && [named(actor), ", "], moment(at)));

export function searchBox(noun, changed, value) {
  const label = `Find an ${noun}`;
  return h("input.search", { type: "search", value, placeholder: label, "aria-label": label, oninput: ({ target }) => changed(target.value) });
}

/** A cell that names its column, for narrow screens where the table has no heading. */
export const cell = (label, ...content) => h("td.number", { "data-label": label }, content);

export const table = (headings, rows, props) =>
  h("table", props,
    h("thead", null, h("tr", null, headings.map(([text, kind]) =>
      h(kind ? `th.${kind}` : "th", { scope: "col" }, text)))),
    h("tbody", null, rows));
