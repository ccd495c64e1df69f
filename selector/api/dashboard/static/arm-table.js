// The table of arms, with their intervals on one scale.

import { OTHERS, byStanding, isLive, rateRange } from "./arms.js";
import { armControls } from "./controls.js";
import { h } from "./dom.js";
import { count, percent, reward } from "./format.js";
import { redraw } from "./live.js";
import { Shortlist, card, cell, named, swatch, table } from "./parts.js";

const PAGE = 10;

export class ArmTable {
  #list = new Shortlist("arm", PAGE, redraw);
  #places = new Map();

  view(report, colours) {
    const { shown, search, more } = this.#list.of(this.#ordered(report.arms));
    const { label } = reward(report);
    const figures = [
      ["Impressions", "number"], ["Clicks", "number"], [label, "number"],
      ["95% interval", "middle"], ["pbest", "number"], ["Traffic", "number"],
    ];
    const range = report.uncounted ? null : rateRange(report.arms);
    const headings = [["Arm"], ...(range ? figures : []), [h("span.unseen", null, "Controls")]];
    const rows = shown.map((arm) => row(report, arm, colours.get(arm.name) ?? OTHERS, range));
    return card("Arms", search && `${count(report.arms.length)}, the likeliest first`,
      search, h("div.arms", null, table(headings, rows)), more);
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
    h("th", { scope: "row" }, h("div.arm", null, swatch(colour), named(arm.name), marks(report, arm))),
    range && figureCells(report, arm, range),
    h("td.actions", null, armControls(report, arm)));
}

function marks(report, arm) {
  const applying = {
    winner: arm.name === report.winner,
    pinned: arm.name === report.pinned,
    control: arm.name === report.options.control,
    disabled: arm.disabled,
    retired: arm.retired,
  };
  return Object.keys(applying).filter((mark) => applying[mark])
    .map((mark) => h("span.mark", { "data-mark": mark }, mark));
}

function figureCells(report, arm, range) {
  const { label, write } = reward(report);
  const forced = report.forced_impressions;
  const unmeasured = arm.measuring && arm.impressions < forced;
  return [
    cell("Impressions", count(arm.impressions), unmeasured && h("span.note", null, ` of ${count(forced)}`)),
    cell("Clicks", count(arm.clicks)),
    cell(label, arm.impressions ? write((arm.value ?? arm.clicks) / arm.impressions) : "–"),
    h("td.middle", null, arm.impressions ? interval(arm, range, write) : h("span.note", null, "Not shown yet")),
    cell("pbest", meter(arm.pbest)),
    cell("Traffic", meter(arm.probability)),
  ];
}

function interval({ interval: [low, high], posterior }, [min, max], write) {
  const at = (rate) => Math.min(Math.max((rate - min) / (max - min || 1), 0), 1);
  return h("div.interval", null,
    h("span", null, write(low)),
    h("div.track", { "--low": at(low), "--high": at(high), "--mean": at(posterior.mean) },
      h("span.unseen", null, " to ")),
    h("span", null, write(high)));
}

const meter = (share) => h("span.meter", { "--share": share }, percent(share));
