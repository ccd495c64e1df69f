// The loops that keep the page current.

import { Refusal, unreachable } from "./api.js";

const REST_MS = 1000;
const LONGEST_REST_MS = 5000;
const OVERDUE_MS = 3500; // With the rest, a server that freezes is noticed within 5 s.

const events = new EventTarget();

/** Draws again from what is known already. */
export const redraw = () => events.dispatchEvent(new Event("redraw"));

export const onRedraw = (draw) => events.addEventListener("redraw", draw);

/** Asks the server now rather than at the next turn. */
export const refresh = () => events.dispatchEvent(new Event("refresh"));

document.addEventListener("visibilitychange", refresh);

/** Calls `load` again and again while the tab is visible, until it is stopped. */
export class Poll {
  fault = null; // Why the last call failed, or that this one is overdue.
  loadedAtS = null;
  #stopped = false;
  #wake = () => {};

  /** With `restPerWork`, a server that is slow to answer is asked less often. */
  constructor(load, restPerWork = 0) {
    this.#run(load, restPerWork);
  }

  stop() {
    this.#stopped = true;
  }

  async #run(load, restPerWork) {
    const wake = () => this.#wake();
    events.addEventListener("refresh", wake);
    while (!this.#stopped) {
      const woken = new Promise((resolve) => (this.#wake = resolve));
      const began = performance.now();
      if (!document.hidden) await this.#once(load);
      const rest = Math.min(restPerWork * (performance.now() - began), LONGEST_REST_MS);
      await Promise.race([woken, new Promise((done) => setTimeout(done, Math.max(rest, REST_MS)))]);
    }
    events.removeEventListener("refresh", wake);
  }

  async #once(load) {
    const overdue = setTimeout(() => this.#settle(unreachable()), OVERDUE_MS);
    try {
      await load();
      this.loadedAtS = Date.now() / 1000;
      this.#settle(null);
    } catch (error) {
      if (!(error instanceof Refusal)) reportError(error);
      this.#settle(error);
    }
    clearTimeout(overdue);
  }

  #settle(fault) {
    this.fault = fault;
    redraw();
  }
}
