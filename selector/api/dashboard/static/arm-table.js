// The table of arms, with their intervals on one scale.

import { OTHERS, byStanding, isLive, rateRange } from "./arms.js";
import { addArmsButton, armControls } from "./controls.js";
import { h } from "./dom.js";
import { amount, count, measure, percent } from "./format.js";
import { redraw } from "./live.js";
import { armName, card, cell, interval, searchBox, table } from "./parts.js";

const PAGE = 10;
const MORE = 100;

/** Without regard to case, accents or outer spaces, as the server searches for experiments. */
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toUpperCase().trim();

export class ArmTable {
  shown = [];
  #sought = "";
  #limit = PAGE;
  #places = new Map();

  view(report, colours) {
    const found = this.#ordered(report.arms).filter(({ name }) => !this.#sought || folded(name).includes(this.#sought));
    this.shown = found.slice(0, this.#limit);
    const range = report.uncounted ? null : rateRange(report.arms);
    const rows = this.shown.map((arm) => row(report, arm, colours.get(arm.name) ?? OTHERS, range));
    const long = report.arms.length > PAGE;
    return card("Arms", long && `${count(report.arms.length)}, the likeliest first`,
      h("div.toolbar", null, long && searchBox("arm", this.#seek), addArmsButton(report)),
      h("div.arms", null, table([["Arm"], ...(range ? figureHeadings(report) : []), [h("span.unseen", null, "Controls")]], rows)),
      found.length ? this.#more(found.length - this.#limit) : h("p.more", null, "No name matches."));
  }

  #seek = (text) => {
    this.#sought = folded(text);
    redraw();
  };

  #more(hidden) {
    const onclick = () => {
      this.#limit += MORE;
      redraw();
    };
    const label = hidden > MORE ? `Show ${MORE} of ${count(hidden)} more` : `Show ${hidden} more`;
    return hidden > 0 && h("p.more", null, h("button", { onclick }, label));
  }

  /** A short table keeps its order. A long one is ranked, but holds still while it is in use. */
  #ordered(arms) {
    if (arms.length <= PAGE) return arms;
    if (!document.querySelector(".arms:is(:hover, :focus-within), dialog")) {
      this.#places = new Map(arms.toSorted(byStanding).map(({ name }, place) => [name, place]));
    }
    const place = ({ name }) => this.#places.get(name) ?? arms.length;
    return arms.toSorted((a, b) => place(a) - place(b));
  }
}

function row(report, arm, colour, range) {
  return h("tr", { key: arm.name, "--colour": `var(${colour})`, "data-idle": !isLive(arm) },
    h("th", { scope: "row" }, h("div.marks", null, armName(arm.name, colour), marks(report, arm))),
    range && figureCells(report, arm, range),
    h("td.actions", null, armControls(report, arm)));
}

function marks(report, arm) {
  const applying = {
    winner: arm.name === report.winner,
    pinned: arm.name === report.pinned,
    control: arm.name === report.options.control,
    breached: arm.guardrails?.some(({ state }) => state === "breached"),
    disabled: arm.disabled,
    retired: arm.retired,
  };
  return Object.keys(applying).filter((mark) => applying[mark])
    .map((mark) => h("span.mark", { "data-mark": mark }, mark));
}

const hasRevenue = ({ options, arms }) => options.reward === "click" && arms[0].value != null;

const figureHeadings = (report) => [
  ["Impressions", "number"], ["Clicks", "number"], ...(hasRevenue(report) ? [["Revenue", "number"]] : []),
  [measure(report.options.reward).label, "number"], ["95% interval", "middle"], ["pbest", "number"], ["Traffic", "number"],
];

function figureCells(report, arm, range) {
  const { reward } = report.options;
  const { label, write } = measure(reward);
  const forced = report.forced_impressions;
  const unmeasured = arm.measuring && arm.impressions < forced;
  return [
    cell("Impressions", count(arm.impressions), unmeasured && h("span.note", null, ` of ${count(forced)}`)),
    cell("Clicks", count(arm.clicks)),
    hasRevenue(report) && cell("Revenue", amount(arm.value)),
    cell(label, arm.impressions ? write((reward === "click" ? arm.clicks : arm.value) / arm.impressions) : "–"),
    h("td.middle", null, arm.impressions ? interval(arm.interval, arm.posterior.mean, range, write) : h("span.note", null, "Not shown yet")),
    cell("pbest", meter(arm.pbest)),
    cell("Traffic", meter(arm.probability)),
  ];
}

const meter = (share) => h("span.meter", { "--share": share }, percent(share));
