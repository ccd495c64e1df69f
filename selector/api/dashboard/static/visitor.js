// The demo's panel in which you are the visitor. It makes the same calls as an ad server.

import { call } from "./api.js";
import { toast } from "./dialog.js";
import { h } from "./dom.js";
import { ctr, percent } from "./format.js";
import { redraw, refresh } from "./live.js";
import { card, named } from "./parts.js";

export const VISITOR_EXPERIMENT = "be-the-visitor";

export class Visitor {
  #decision = null; // The ad on show.
  #clicked = false;
  #busy = false;
  earlier = null; // The last ad's arm, as it was before the visitor answered.

  view(report) {
    const decision = this.#decision;
    const answer = (clicked) => this.#step(() => this.#answer(report, clicked));
    // The first button is one element throughout, so that the keyboard keeps its place.
    const buttons = decision
      ? [h("button.primary", { onclick: answer(true) }, "Click it"), h("button", { onclick: answer(false) }, "Pass")]
      : h("button.primary", { onclick: this.#step(() => this.#ask()) }, "Show me an ad");
    return card("Be the visitor", "Your choices are this experiment's only traffic",
      h("div.slot", { "aria-live": "polite" }, decision ? ad(decision) : this.#effect(report)),
      h("div.buttons", null, buttons));
  }

  #step(action) {
    return async () => {
      if (this.#busy) return;
      this.#busy = true;
      await action().catch((error) => toast(error.message, "bad"));
      this.#busy = false;
      redraw();
      document.querySelector(".slot + .buttons button")?.focus();
      refresh();
    };
  }

  async #ask() {
    this.#decision = await call("POST", "select", { experiment: VISITOR_EXPERIMENT });
  }

  /** The impression waits for the answer, so that the curve moves once, and the right way. */
  async #answer(report, clicked) {
    const decision = this.#decision;
    const clicks = clicked ? [{ decision_id: decision.decision_id }] : [];
    await call("POST", "events", { impressions: [decision], clicks });
    this.earlier = report.arms.find(({ name }) => name === decision.arm);
    this.#clicked = clicked;
    this.#decision = null;
  }

  #effect(report) {
    const before = this.earlier;
    if (!before) return h("p", null, "Ask for an ad, click it or pass, and watch that arm's curve move.");
    const now = report.arms.find(({ name }) => name === before.name);
    const counted = this.#clicked ? now.clicks > before.clicks : now.impressions > before.impressions;
    return h("p", null,
      h("strong", null, this.#clicked ? "You clicked " : "You passed on ", named(now.name), "."), h("br"),
      counted
        ? `Its estimated CTR went from ${ctr(before.posterior.mean)} to ${ctr(now.posterior.mean)}. The dotted curve is where it was.`
        : "That is on its way through Kafka…");
  }
}

const ad = ({ arm, payload, probability }) =>
  h("div.ad", null,
    h("strong", null, String(payload?.headline ?? arm)),
    h("p", null, String(payload?.text ?? "")),
    h("p.note", null, named(arm), ` had a ${percent(probability)} chance of being shown`));
