// Small pieces that several views use.

import { h } from "./dom.js";
import { sentence } from "./format.js";

export const linkTo = (name) => `#${new URLSearchParams({ experiment: name })}`;

/** A user's name for something, isolated so that right-to-left text cannot reorder its neighbours. */
export const named = (name) => h("bdi", null, name);

export const stateBadge = (state) => h("span.state", { "data-state": state }, sentence(state));

export const swatch = (colour) => h("span.swatch", { "--colour": `var(${colour})` });

export const card = (title, note, ...content) =>
  h("section.card", { key: title, "aria-label": title },
    h("header", null, h("h2", null, title), note && h("p.note", null, note)),
    content);

export const blank = (title, ...content) => h("div.card.blank", null, h("h2", null, title), content);

export const figure = (label, value, note, tone) =>
  h("div.figure", { key: label, "data-tone": tone },
    h("dt", null, label), h("dd.value", null, value), note && h("dd.note", null, note));

/** A cell that names its column, for narrow screens where the table has no heading. */
export const cell = (label, ...content) => h("td.number", { "data-label": label }, content);

export const table = (headings, rows, props) =>
  h("table", props,
    h("thead", null, h("tr", null, headings.map(([text, kind]) =>
      h(kind ? `th.${kind}` : "th", { scope: "col" }, text)))),
    h("tbody", null, rows));

/** A long list, narrowed by a search and shown a page at a time. */
export class Shortlist {
  #text = "";
  #shown;

  constructor(noun, pageSize, changed) {
    Object.assign(this, { noun, pageSize, changed });
    this.#shown = pageSize;
  }

  /** Gives the items to show, and what goes before and after them. */
  of(items) {
    const found = items.filter(({ name }) => name.toLowerCase().includes(this.#text));
    return {
      shown: found.slice(0, this.#shown),
      search: items.length > this.pageSize && this.#search(),
      more: found.length ? this.#more(found.length - this.#shown) : h("p.more", null, "No name matches."),
    };
  }

  #search() {
    const oninput = ({ target }) => {
      this.#text = target.value.toLowerCase();
      this.changed();
    };
    const label = `Find an ${this.noun}`;
    return h("input.search", { type: "search", placeholder: label, "aria-label": label, oninput });
  }

  #more(hidden) {
    const onclick = () => {
      this.#shown += 100;
      this.changed();
    };
    const label = hidden > 100 ? `Show 100 of ${hidden} more` : `Show ${hidden} more`;
    return hidden > 0 && h("p.more", null, h("button", { onclick }, label));
  }
}
