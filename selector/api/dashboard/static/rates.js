// Each arm's rate over time, with the experiment's changes marked.

import { get } from "./api.js";
import { legend, placeholder, series, timeAxis } from "./charts.js";
import { choice } from "./dialog.js";
import { h } from "./dom.js";
import { measure, sentence, stamp } from "./format.js";
import { refresh } from "./live.js";
import { card } from "./parts.js";
import { chart, cssColour, literal } from "./plot.js";

const EVENTS_A_POINT = 25; // A rate is then known to a fifth of itself.
const MARKS_ACROSS = 20; // Changes that are closer than this allows share a label.

export class Rates {
  #path;
  #outdated;
  #outcome = null; // The reward, until another is chosen.
  #rates = null;

  constructor(experimentPath, outdated) {
    [this.#path, this.#outdated] = [`${experimentPath}/rates`, outdated];
  }

  async load(arms) {
    this.#rates = await get(this.#path, { arm: arms, outcome: this.#outcome });
  }

  view(report, colours, revisions) {
    const rates = this.#rates;
    const { label, ticks } = measure(rates?.outcome ?? report.options.reward);
    const note = `${label}. Numbers mark the changes, and times are in UTC`;
    if (!rates?.starts.length) return card("Rates over time", note, placeholder("No history yet"));
    const needed = (EVENTS_A_POINT * report.impressions) / Math.max(events(report, rates.outcome), 1);
    const traces = rates.arms.filter(({ name }) => colours.has(name)).map((arm) =>
      series(arm.name, colours.get(arm.name), { ...pooled(rates, arm, needed), mode: "lines+markers", marker: { size: 5 } }));
    const marks = revisions.filter(({ revision, at }) => revision > 1 && at >= rates.starts[0]);
    const y = { rangemode: "tozero", tickformat: ticks, hoverformat: ticks.replace("~", ".3~"), nticks: 5 };
    return card("Rates over time", note,
      this.#picker(report),
      chart(`${label} of each arm over time`, traces, {
        x: { ...timeAxis(), nticks: 0 },
        y,
        hovermode: "closest",
        margin: { t: 20, r: 16, b: 24, l: 10 },
        shapes: [...marks.map(rule), ...report.exclusions.map((excluded) => shade(excluded, rates))].filter(Boolean),
        annotations: clusters(marks, rates).map(flag),
      }),
      legend(report, colours));
  }

  #picker({ options, arms }) {
    const outcomes = [...new Set([options.reward, "click", ...Object.keys(arms[0].outcomes)])];
    const onchange = ({ target }) => {
      this.#outcome = target.value;
      this.#outdated();
      refresh();
    };
    return outcomes.length > 1 &&
      h("div.toolbar", null, choice("outcome", outcomes.map((name) => [name, name]), options.reward, { "aria-label": "Outcome", onchange }));
  }
}

const events = ({ arms, clicks }, outcome) =>
  outcome === "click" ? clicks : arms.reduce((sum, arm) => sum + (arm.outcomes[outcome]?.events ?? 0), 0);

/** Joins neighbouring spans until each has `needed` impressions, so that a starved arm is not all noise. */
function pooled({ starts, ends }, arm, needed) {
  const pools = [];
  let left = arm.impressions.reduce((sum, shown) => sum + shown, 0);
  arm.impressions.forEach((shown, index) => {
    if (!shown) return;
    if (!pools.length || (pools.at(-1).shown >= needed && left >= needed / 2)) pools.push({ shown: 0, total: 0, timeS: 0 });
    const pool = pools.at(-1);
    pool.shown += shown;
    pool.total += arm.totals[index];
    pool.timeS += (shown * (starts[index] + ends[index])) / 2;
    left -= shown;
  });
  return {
    x: pools.map(({ timeS, shown }) => stamp(timeS / shown, true)),
    y: pools.map(({ total, shown }) => total / shown),
    customdata: pools.map(({ shown }) => shown),
    hovertemplate: "%{fullData.name}: %{y} of %{customdata:,} impressions<br>%{x}<extra></extra>",
  };
}

const upright = (from, to) => ({ x0: stamp(from, true), x1: stamp(to, true), yref: "paper", y0: 0, y1: 1, layer: "below" });

const rule = ({ at }) => ({ ...upright(at, at), type: "line", line: { color: cssColour("--muted"), width: 1, dash: "dot" } });

/** Cut to the time that has had traffic, or a long exclusion would squeeze the rest aside. */
function shade({ start, end }, { starts, ends }) {
  const [from, to] = [Math.max(start, starts[0]), Math.min(end, ends.at(-1))];
  return from < to && { ...upright(from, to), type: "rect", fillcolor: cssColour("--line"), line: { width: 0 } };
}

function clusters(marks, { starts, ends }) {
  const widthS = (Math.max(ends.at(-1), marks[0]?.at ?? 0) - starts[0]) / MARKS_ACROSS;
  const found = [];
  for (const mark of marks.toReversed()) {
    if (mark.at - found.at(-1)?.[0].at < widthS) found.at(-1).push(mark);
    else found.push([mark]);
  }
  return found;
}

const told = ({ revision, action, changes, actor }) => literal(`${revision}. ${sentence(changes[0] ?? action)}${actor ? ` (${actor})` : ""}`);

const flag = (marks) => ({
  x: stamp(marks[0].at, true),
  yref: "paper",
  y: 1,
  yanchor: "bottom",
  showarrow: false,
  text: [...new Set([marks[0].revision, marks.at(-1).revision])].join("–"),
  hovertext: marks.slice(-8).map(told).join("<br>"),
});
