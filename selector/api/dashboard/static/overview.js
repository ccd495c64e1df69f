// The page that lists the experiments.

import { get } from "./api.js";
import { OTHERS, colourArms } from "./arms.js";
import { createButton } from "./create.js";
import { h } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { redraw } from "./live.js";
import { Shortlist, blank, cell, linkTo, named, stateBadge, table } from "./parts.js";
import { frontRunner, gain } from "./summary.js";
import { VISITOR_EXPERIMENT } from "./visitor.js";

const HEADINGS = [
  ["Experiment"], ["State"], ["Leader"], ["Traffic by arm"],
  ["Impressions", "number"], ["Clicks", "number"], ["Gained", "number"],
];

export class Overview {
  title = "Experiments";
  #reports = null;
  #list = new Shortlist("experiment", 25, redraw);

  async load() {
    const archived = (report) => report.state === "archived";
    this.#reports = (await get("experiments")).experiments.sort((a, b) => archived(a) - archived(b));
  }

  view() {
    return [
      h("div.heading", null, h("h1", null, this.title), createButton()),
      this.#reports && (this.#reports.length ? this.#listing() : firstSteps()),
    ];
  }

  #listing() {
    const { shown, search, more } = this.#list.of(this.#reports);
    return [
      this.#reports.some(({ name }) => name === VISITOR_EXPERIMENT) && invitation(),
      h("div.card.experiments", null, search, table(HEADINGS, shown.map(row)), more),
    ];
  }
}

function row(report) {
  const { name, warnings, arms } = report;
  const leader = frontRunner(report);
  return h("tr", { key: name },
    h("th", { scope: "row" }, h("a", { href: linkTo(name) }, named(name)), h("span.note", null, plural(arms.length, "arm"))),
    h("td", { "data-label": "State" }, stateBadge(report.state),
      report.pinned != null && h("span.mark", { "data-mark": "pinned" }, "pinned"),
      report.verdict?.promoted === false && h("span.mark", { "data-mark": "warning" }, "verdict waits"),
      warnings.length > 0 && h("span.mark", { "data-mark": "warning" }, plural(warnings.length, "warning"))),
    h("td.leader", { "data-label": "Leader" },
      leader ? [named(leader.name), h("span.note", null, ` ${percent(leader.pbest)}`)] : "–"),
    h("td.middle", null, split(arms)),
    cell("Impressions", count(report.impressions)),
    cell("Clicks", count(report.clicks)),
    cell("Gained", gain(report)));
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
  h("div.callout", { "data-tone": "plain" }, h("p", null,
    h("a", { href: linkTo(VISITOR_EXPERIMENT) }, "Be the visitor"),
    ": ask for an ad, click it or pass, and watch adpick learn from you."));

const firstSteps = () =>
  blank("No experiments yet",
    h("p", null, "An experiment shares traffic among arms, such as click models, and shifts it to the best. ",
      "Start with “New experiment”, or with ", h("code", null, "adpick apply FILE"), "."));
