// What has been done to an experiment, by whom and why.

import { get } from "./api.js";
import { includeButton } from "./controls.js";
import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { count, duration, span } from "./format.js";
import { redraw } from "./live.js";
import { card, revisionLine } from "./parts.js";

const FIRST_SHOWN = 6;
const PAGE = 50;

export function exclusionsCard(report) {
  const spans = report.exclusions.toSorted((a, b) => a.start - b.start).map(({ start, end }) =>
    h("li", { key: `${start} ${end}` },
      h("span", null, span(start, end), h("span.note", null, ` (${duration(end - start)})`)), includeButton(report, { start, end })));
  return spans.length > 0 && card("Excluded", "Left out of the statistics", h("ul.lines", null, spans));
}

export class History {
  revisions = []; // The newest first, with no gap.
  #path;
  #loadedFor = 0;
  #fault = null;
  #shown = FIRST_SHOWN;
  #first = 1; // The oldest revision that the server has.

  constructor(experimentPath) {
    this.#path = `${experimentPath}/history`;
  }

  /** Nothing waits for this: it needs Kafka, which may be away while the rest is well. */
  async follow(revision) {
    if (this.#loadedFor === revision) return;
    this.#loadedFor = revision;
    try {
      this.#add(await get(this.#path, { limit: PAGE }));
    } catch (error) {
      [this.#loadedFor, this.#fault] = [0, error];
    }
    redraw();
  }

  #add({ history, next }) {
    if (next == null) this.#first = history.at(-1)?.revision ?? this.#first;
    const known = new Map([...this.revisions, ...history].map((entry) => [entry.revision, entry]));
    const sorted = [...known.values()].sort((a, b) => b.revision - a.revision);
    this.revisions = sorted.filter(({ revision }, index) => revision === sorted[0].revision - index);
    this.#fault = null;
  }

  #showOlder = async () => {
    const oldest = this.revisions.at(-1).revision;
    try {
      if (this.#shown + PAGE > this.revisions.length && oldest > this.#first) this.#add(await get(this.#path, { limit: PAGE, before: oldest }));
      this.#shown += PAGE;
    } catch (error) {
      toast(error.message, "bad");
    }
    redraw();
  };

  view() {
    const shown = this.revisions.slice(0, this.#shown);
    const older = shown.length ? shown.at(-1).revision - this.#first : 0;
    return card("Changes", older > 0 && `The last ${count(shown.length)} of ${count(shown[0].revision)}`,
      this.#fault && h("p.fault", null, `The history cannot be read: ${this.#fault.message}`),
      h("ul.lines", null, shown.map(revisionLine)),
      older > 0 && h("p.more", null, h("button", { onclick: this.#showOlder }, "Show older")));
  }
}
