// The page of one experiment.

import { Refusal, experimentPath, get } from "./api.js";
import { ArmTable } from "./arm-table.js";
import { colourArms } from "./arms.js";
import { History, exclusionsCard } from "./changes.js";
import { legend, pbestCard, posteriorCard, trafficCard } from "./charts.js";
import { experimentControls } from "./controls.js";
import { h } from "./dom.js";
import { headlines, segments } from "./headlines.js";
import { guardrailsCard, outcomesCard } from "./outcomes.js";
import { blank, named, stateBadge } from "./parts.js";
import { Rates } from "./rates.js";
import { standing } from "./standing.js";
import { VISITOR_EXPERIMENT, Visitor } from "./visitor.js";

const LONGEST_CHART_REST_S = 15;

export class ExperimentPage {
  #report = null;
  #missing = false;
  #trend = null;
  #chartsDueS = 0;
  #colours = new Map();
  #table = new ArmTable();
  #history;
  #rates;

  /** `listLink` leads back to the place in the list from which it was opened. */
  constructor(name, listLink) {
    Object.assign(this, { title: name, path: experimentPath(name), listLink });
    this.visitor = name === VISITOR_EXPERIMENT ? new Visitor() : null;
    this.#rates = new Rates(this.path, () => (this.#chartsDueS = 0));
  }

  async load() {
    try {
      this.#take(await get(this.path));
    } catch (error) {
      this.#missing = error.status === 404;
      if (this.#missing && !this.#report) return;
      if (this.#missing) throw new Refusal(404, { message: "The server no longer has this experiment." });
      // The controls need only Kafka, so they must stay usable while Redis is away.
      if (error.status === 503) this.#take(redefined(this.#report, await get(`${this.path}/definition`)));
      throw error;
    }
    await this.#loadCharts();
  }

  #take(report) {
    const known = this.#report;
    const same = known?.created_at === report.created_at; // A deleted experiment's name can be used again.
    this.#missing = false;
    if (same && report.revision < known.revision) return; // Another server process may not have the change yet.
    if (!same) this.#history = new History(this.path);
    if (!same || report.revision > known.revision) this.#chartsDueS = 0;
    this.#report = report;
    this.#colours = colourArms(report.arms, this.#colours);
    this.#history.follow(report.revision);
  }

  /** An old experiment's charts are long, and change slowly. */
  async #loadCharts() {
    const nowS = Date.now() / 1000;
    if (nowS < this.#chartsDueS) return;
    this.#chartsDueS = nowS + Math.min((nowS - this.#report.created_at) / 100, LONGEST_CHART_REST_S);
    [this.#trend] = await Promise.all([get(`${this.path}/trend`), this.#rates.load([...this.#colours.keys()])]);
  }

  view() {
    const report = this.#report;
    return [
      h("div.heading", null,
        h("div.title", null,
          h("a.back", { href: this.listLink }, "Experiments"),
          h("h1", null, named(this.title)),
          report && !this.#missing && stateBadge(report.state)),
        report && !this.#missing && experimentControls(report)),
      report ? this.#body(report) : this.#missing && blank("There is no such experiment", h("p", null, "Names are case-sensitive.")),
    ];
  }

  #body(report) {
    const colours = this.#colours;
    const arms = this.#table.view(report, colours);
    if (report.uncounted) return [arms, exclusionsCard(report), this.#history.view()];
    return [
      this.visitor ? this.#charts(report) : null,
      standing(report),
      headlines(report),
      this.visitor ? null : this.#charts(report),
      arms,
      report.impressions > 0 && !this.visitor && this.#rates.view(report, colours, this.#history.revisions),
      guardrailsCard(report, this.#table.shown, colours),
      outcomesCard(report, this.#table.shown, colours),
      segments(report),
      exclusionsCard(report),
      this.#history.view(),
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
  const arms = definition.arms.map((arm) => ({ ...arm, pbest: 0, probability: 0 }));
  return { ...definition, arms, winner, state: Object.keys(states).find((state) => states[state]), uncounted: true };
}
