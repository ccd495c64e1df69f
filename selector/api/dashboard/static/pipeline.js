// The health of the server and of the counting behind it.

import { get, token } from "./api.js";
import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { Poll } from "./live.js";
import { card, figure, large } from "./parts.js";

const FAULTS = { redis: "Redis away", worker_silent: "Worker away", counting_lag: "Counting behind", evaluator_lag: "Reports behind" };

const OUTCOMES = {
  read: "Events read",
  counted: "Counted",
  waiting: "Waiting",
  duplicate: "Duplicate",
  late: "Late",
  orphan: "Orphan",
  rejected: "Rejected",
  ignored: "Ignored",
};

export class Pipeline {
  #health = null;
  #callerFor = null;
  caller = null; // Whose token is in use.
  poll = new Poll(() => this.#load());

  async #load() {
    this.#health = await get("health");
    const bearer = token.get();
    if (bearer === this.#callerFor) return;
    this.#callerFor = bearer;
    const { name, role } = await get("whoami").catch(() => ({}));
    this.caller = [...new Set([name, role])].filter(Boolean).join(", ");
  }

  get faults() {
    return this.#health?.faults ?? [];
  }

  /** The worst that can be said now: a tone, a word or two, and what it means if it is an outage. */
  condition(pageFault) {
    const health = this.#health;
    if (this.poll.fault?.code === "unreachable") {
      return { tone: "bad", label: "Server away", outage: "The server does not answer. Trying again." };
    }
    if (health?.redis_fault) {
      const serving = health.ready ? "Select goes on from its last snapshot." : "Select has no snapshot to serve from.";
      return { tone: "bad", label: FAULTS.redis, outage: `The counts cannot be read. ${serving}`, cause: health.redis_fault };
    }
    const fault = pageFault ?? (this.poll.fault?.wantsToken ? null : this.poll.fault);
    if (fault) return { tone: "bad", label: "Not updating", outage: sentence(fault.message) };
    if (!health) return { tone: "plain", label: "Connecting" };
    if (this.faults.length) {
      const outage = this.faults.map(({ message }) => sentence(message)).join(" ");
      return { tone: "warn", label: FAULTS[this.faults[0].kind] ?? "Pipeline fault", outage };
    }
    return health.lag_s == null ? { tone: "warn", label: "Waiting for a worker" } : { tone: "good", label: "Live" };
  }

  view() {
    if (!this.#health) return null;
    const { lag_s: lag, evaluator_lag_s: reportLag, snapshot_age_s: age, accounting } = this.#health;
    const time = (label, value, kind) =>
      figure(label, value == null ? "–" : duration(value), null, this.faults.some((fault) => fault.kind === kind) ? "warn" : null);
    const outcomes = Object.entries(accounting ? OUTCOMES : {}).map(([outcome, label]) =>
      figure(label, large(accounting[outcome]), null, outcome === "rejected" && accounting[outcome] ? "warn" : null));
    return card("Pipeline", "For all experiments together",
      h("dl.figures.small", null,
        time("Counting lag", lag, "counting_lag"), time("Report lag", reportLag, "evaluator_lag"), time("Snapshot age", age, "redis"),
        outcomes));
  }
}
