// The page of one experiment.

import { experimentPath, get } from "./api.js";
import { ArmTable } from "./arm-table.js";
import { colourArms } from "./arms.js";
import { exclusionsCard, historyCard } from "./changes.js";
import { legend, pbestCard, posteriorCard, trafficCard } from "./charts.js";
import { experimentControls } from "./controls.js";
import { h } from "./dom.js";
import { redraw } from "./live.js";
import { blank, named, stateBadge } from "./parts.js";
import { headlines, segments, standing } from "./summary.js";
import { VISITOR_EXPERIMENT, Visitor } from "./visitor.js";

const LONGEST_TREND_REST_S = 15;

export class ExperimentPage {
  #report = null;
  #missing = false;
  #trend = null;
  #trendDueS = 0;
  #history = [];
  #historyFor = 0;
  #colours = new Map();
  #table = new ArmTable();

  constructor(name) {
    this.title = name;
    this.path = experimentPath(name);
    this.visitor = name === VISITOR_EXPERIMENT ? new Visitor() : null;
  }

  async load() {
    try {
      this.#report = await get(this.path);
    } catch (error) {
      this.#missing = error.status === 404;
      if (this.#missing) return;
      // The controls need only Kafka, so they must stay usable while Redis is away.
      if (error.status === 503) this.#report = redefined(this.#report, await get(`${this.path}/definition`));
      throw error;
    }
    this.#colours = colourArms(this.#report.arms, this.#colours);
    this.#loadHistory();
    await this.#loadTrend();
  }

  /** An old experiment's trend is long, and gains points slowly. */
  async #loadTrend() {
    const nowS = Date.now() / 1000;
    if (nowS < this.#trendDueS) return;
    this.#trend = await get(`${this.path}/trend`);
    this.#trendDueS = nowS + Math.min((nowS - this.#report.created_at) / 100, LONGEST_TREND_REST_S);
  }

  /** Nothing waits for this: it needs Kafka, which may be away while the rest is well. */
  async #loadHistory() {
    if (this.#historyFor === this.#report.revision) return;
    this.#historyFor = this.#report.revision;
    try {
      this.#history = (await get(`${this.path}/history`)).history;
      redraw();
    } catch {
      this.#historyFor = 0;
    }
  }

  view() {
    const report = this.#report;
    return [
      h("div.heading", null,
        h("div.title", null,
          h("a.back", { href: "#" }, "Experiments"),
          h("h1", null, named(this.title)),
          report && stateBadge(report.state)),
        report && experimentControls(report)),
      report ? this.#body(report) : this.#missing && blank("There is no such experiment", h("p", null, "Names are case-sensitive.")),
    ];
  }

  #body(report) {
    const arms = this.#table.view(report, this.#colours);
    if (report.uncounted) return [arms, exclusionsCard(report)];
    return [
      this.visitor ? this.#charts(report) : null,
      standing(report),
      headlines(report),
      this.visitor ? null : this.#charts(report),
      arms,
      segments(report),
      exclusionsCard(report),
      historyCard(this.#history),
    ];
  }

  #charts(report) {
    const colours = this.#colours;
    const trend = report.impressions ? this.#trend : null;
    return h("div.charts", { "data-visitor": Boolean(this.visitor) },
      this.visitor?.view(report),
      posteriorCard(report, colours, { earlier: this.visitor?.earlier, showPrior: Boolean(this.visitor) }),
      pbestCard(trend, colours),
      trafficCard(trend, colours),
      legend(report, colours));
  }
}

/** The last report if it is still of this revision, or else one with the controls but no counts. */
function redefined(report, definition) {
  if (report?.revision === definition.revision) return report;
  const { archived, verdict, paused_shares: paused } = definition;
  const winner = verdict?.promoted ? verdict.winner : null;
  const states = { archived, stopped: winner != null, paused, running: true };
  return { ...definition, winner, state: Object.keys(states).find((state) => states[state]), uncounted: true };
}
