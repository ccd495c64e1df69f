// The first page: what needs an operator, and the experiments a page at a time. The server searches,
// filters and pages, and the address holds the place.

import { get, queryOf } from "./api.js";
import { OTHERS, colourArms } from "./arms.js";
import { attentionMark, describeKind, gravestFirst } from "./attention.js";
import { createButton } from "./create.js";
import { choice } from "./dialog.js";
import { h } from "./dom.js";
import { count, gain, percent, plural, rewardUnit, sentence, verdictIn } from "./format.js";
import { refresh } from "./live.js";
import { blank, card, cell, large, linkTo, named, searchBox, stateBadge, table } from "./parts.js";
import { VISITOR_EXPERIMENT } from "./visitor.js";

const PAGE = 25;
const STATES = ["measuring", "running", "paused", "stopped", "archived"];
const HEADINGS = [
  ["Experiment"], ["State"], ["Leader"], ["Traffic by arm"],
  ["Impressions", "number"], ["Clicks", "number"], ["Gained", "number"],
];

export class Overview {
  title = "Experiments";
  path = "experiments?limit=1";
  #filters;
  #cursors; // Of each page up to this one, so that there is a way back.
  #listing;
  #opened; // How many lists came before this one.

  /** The `previous` list stays on show until this one has loaded. */
  constructor(address, previous) {
    this.#filters = Object.fromEntries(["q", "state", "kind", "attention"].map((name) => [name, address.get(name)]));
    this.#cursors = address.getAll("cursor");
    this.#listing = previous?.#listing;
    this.#opened = (previous?.#opened ?? 0) + 1;
  }

  get link() {
    return this.#linkTo({ cursor: this.#cursors });
  }

  #linkTo(changes) {
    return `#${queryOf({ ...this.#filters, ...changes })}`;
  }

  async load() {
    this.#listing = await get("experiments", { limit: PAGE, ...this.#filters, cursor: this.#cursors.at(-1) });
  }

  /** Typing makes no entry in the browser's history. */
  #filter(changes) {
    [this.#filters, this.#cursors] = [{ ...this.#filters, ...changes }, []];
    history.replaceState(null, "", this.link);
    refresh();
  }

  view(pipeline) {
    const listing = this.#listing;
    return [
      h("div.heading", null, h("h1", null, this.title), createButton()),
      listing && (listing.counts.experiments ? [
        this.#attention(listing.counts, pipeline.faults),
        listing.experiments.some(({ name }) => name === VISITOR_EXPERIMENT) && invitation(),
        h("div.card.experiments", null,
          this.#toolbar(listing.counts),
          listing.experiments.length > 0 && table(HEADINGS, listing.experiments.map(row)),
          this.#pager(listing)),
      ] : firstSteps()),
    ];
  }

  #attention({ attention = 0, kinds = {} }, faults) {
    if (!attention && !faults.length) {
      return h("div.callout", { "data-tone": "good" }, h("p", null,
        h("strong", null, "Nothing needs you."), " There are no warnings, waiting verdicts or pipeline faults."));
    }
    const tile = (kind) => {
      const [{ label, tone }, chosen] = [describeKind(kind), this.#filters.kind === kind];
      return h("a.tile", { key: kind, href: chosen ? "#" : `#${queryOf({ kind })}`, "data-tone": tone, "aria-current": chosen && "true" },
        h("strong", null, count(kinds[kind])), " ", label);
    };
    const all = attention > 0 && h("a", { href: "#attention=true" }, plural(attention, "experiment"));
    return card("Needs you", all, h("div.tiles", null,
      faults.length > 0 && h("span.tile", { "data-tone": "bad" },
        h("strong", null, count(faults.length)), faults.length > 1 ? " Pipeline faults" : " Pipeline fault"),
      gravestFirst(Object.keys(kinds)).map(tile)));
  }

  #toolbar({ states = {} }) {
    const { q, state } = this.#filters;
    const options = STATES.map((each) => [each, `${sentence(each)} (${count(states[each] ?? 0)})`]);
    const onchange = ({ target }) => this.#filter({ state: target.value });
    // A new address may have other filters, which only new elements would show.
    return h("div.toolbar", { key: this.#opened },
      searchBox("experiment", (text) => this.#filter({ q: text }), q),
      choice("state", [["", "Any state"], ...options], state, { "aria-label": "State", onchange }),
      Object.values(this.#filters).some(Boolean) && h("a", { href: "#" }, "Show all"));
  }

  #pager({ experiments, total, next }) {
    const before = this.#cursors.length * PAGE;
    const shown = total > experiments.length ? `${count(before + 1)} to ${count(before + experiments.length)} of ` : "";
    return h("nav.pager", { "aria-label": "Pages" },
      h("span.note", null, experiments.length ? `${shown}${plural(total, "experiment")}` : "No experiment matches."),
      before > 0 && h("a", { href: this.#linkTo({ cursor: this.#cursors.slice(0, -1) }) }, "Previous"),
      next && h("a", { href: this.#linkTo({ cursor: [...this.#cursors, next] }) }, "Next"));
  }
}

function row(summary) {
  const { name, state, attention, pinned, arm_count: arms, impressions, clicks, gained, reward } = summary;
  return h("tr", { key: name },
    h("th", { scope: "row" }, h("a", { href: linkTo(name) }, named(name)), h("span.note", null, plural(arms, "arm"))),
    h("td.standing", null, h("div.marks", null, stateBadge(state),
      pinned != null && state !== "archived" && h("span.mark", { "data-mark": "pinned" }, "Pinned"),
      gravestFirst(attention).map(attentionMark))),
    h("td.leader", null, leader(summary)),
    h("td.middle", null, split(summary.arms)),
    cell("Impressions", large(impressions)),
    cell("Clicks", large(clicks)),
    cell("Gained", impressions && gained != null ? [gain(gained), h("span.note", null, " ", named(rewardUnit(reward)))] : "–"));
}

function leader({ winner, leader: name, pbest, clicks, days_to_verdict: wait }) {
  if (winner != null) return [named(winner), h("span.note", null, " won")];
  if (name == null || !clicks) return null;
  return [named(name), h("span.note", null, ` ${percent(pbest)}`), wait > 0 && h("div.note", null, verdictIn(wait))];
}

function split(arms) {
  const colours = colourArms(arms);
  const shares = arms.filter(({ name, probability }) => probability && colours.has(name));
  const words = shares.map(({ name, probability }) => `${name} ${percent(probability)}`).join(", ") || "No traffic";
  return h("div.split", { role: "img", "aria-label": words, title: words, "--colour": `var(${OTHERS})` },
    shares.map(({ name, probability }) =>
      h("span", { key: name, "--share": probability, "--colour": `var(${colours.get(name)})` })));
}

const invitation = () =>
  h("div.callout", { key: "visitor", "data-tone": "plain" }, h("p", null,
    h("a", { href: linkTo(VISITOR_EXPERIMENT) }, "Be the visitor"),
    ": ask for an ad, click it or pass, and watch adpick learn from you."));

const firstSteps = () =>
  blank("No experiments yet",
    h("p", null, "An experiment shares traffic among arms, such as click models, and shifts it to the best. ",
      "Start with “New experiment”, or with ", h("code", null, "adpick apply FILE"), "."));
