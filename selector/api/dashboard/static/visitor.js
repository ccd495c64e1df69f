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
  #later = null; // That arm again, in the first report that has counted the answer.

  view(report) {
    const decision = this.#decision;
    this.#later ??= this.#counted(report);
    // With two answers on their way at once, the effect of one would be shown as the other's.
    const waiting = Boolean(this.earlier && !this.#later);
    const answer = (clicked) => this.#step(() => this.#answer(report, clicked));
    // The first button is one element throughout, so that the keyboard keeps its place.
    const buttons = decision
      ? [h("button.primary", { onclick: answer(true) }, "Click it"), h("button", { onclick: answer(false) }, "Pass")]
      : h("button.primary", { "aria-disabled": String(waiting), onclick: waiting ? null : this.#step(() => this.#ask()) }, "Show me an ad");
    return card("Be the visitor", "Your choices are this experiment's only traffic",
      h("div.slot", { "aria-live": "polite" }, decision ? ad(decision) : this.#effect()),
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
    this.#decision = await call({ path: "select", body: { experiment: VISITOR_EXPERIMENT } });
  }

  /**
   * The impression waits for the answer, so that the curve moves once, and the right way. Arms are
   * compared only at the same time, and one visitor sees them in turn, so all answers get one time.
   */
  async #answer(report, clicked) {
    const [decision, ts] = [this.#decision, report.created_at];
    const clicks = clicked ? [{ decision_id: decision.decision_id, ts }] : [];
    await call({ path: "events", body: { impressions: [{ ...decision, ts }], clicks } });
    this.earlier = report.arms.find(({ name }) => name === decision.arm);
    this.#later = null;
    this.#clicked = clicked;
    this.#decision = null;
  }

  #counted({ arms }) {
    const before = this.earlier;
    const now = arms.find(({ name }) => name === before?.name);
    return now && now.impressions > before.impressions && (!this.#clicked || now.clicks > before.clicks) ? now : null;
  }

  #effect() {
    const [before, after] = [this.earlier, this.#later];
    if (!before) return h("p", null, "Ask for an ad, click it or pass, and watch that arm's curve move.");
    return h("p", null,
      h("strong", null, this.#clicked ? "You clicked " : "You passed on ", named(before.name), "."), h("br"),
      after
        ? `Its estimated CTR went from ${ctr(before.posterior.mean)} to ${ctr(after.posterior.mean)}. The dotted curve is where it was.`
        : "That is on its way through Kafka…");
  }
}

const ad = ({ arm, payload, probability }) =>
  h("div.ad", null,
    h("strong", null, String(payload?.headline ?? arm)),
    h("p", null, String(payload?.text ?? "")),
    h("p.note", null, named(arm), ` had a ${percent(probability)} chance of being shown`));
