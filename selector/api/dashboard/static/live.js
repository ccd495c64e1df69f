// The loop that keeps the page current.

const REST_MS = 1000;
const LONGEST_REST_MS = 5000;
const REST_PER_WORK = 3; // A server that is slow to answer is asked less often.

const events = new EventTarget();
let wake = () => {};

/** Draws again from what is known already. */
export const redraw = () => events.dispatchEvent(new Event("redraw"));

/** Asks the server now rather than at the next turn. */
export const refresh = () => wake();

export async function keepLive(load, draw) {
  events.addEventListener("redraw", draw);
  document.addEventListener("visibilitychange", refresh);
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    const began = performance.now();
    if (!document.hidden) await load().then(draw).catch(reportError);
    const rest = Math.min(REST_PER_WORK * (performance.now() - began), LONGEST_REST_MS);
    await Promise.race([woken, new Promise((done) => setTimeout(done, Math.max(rest, REST_MS)))]);
  }
}
