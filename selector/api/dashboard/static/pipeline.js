// The health of the server and of the counting behind it.

import { h } from "./dom.js";
import { count, duration, sentence } from "./format.js";
import { card, figure } from "./parts.js";

const BEHIND_S = 60;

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

/** The worst that can be said now: a tone, a word or two, and what it means if it is an outage. */
export function condition(health, fault) {
  if (fault?.wantsToken) return { tone: "plain", label: "Locked" };
  if (fault?.code === "unreachable") {
    return { tone: "bad", label: "Server away", outage: "The server does not answer. Trying again." };
  }
  if (health?.redis_fault) {
    const serving = health.ready ? "Select goes on from its last snapshot." : "Select has no snapshot to serve from.";
    return { tone: "bad", label: "Redis away", outage: `The counts cannot be read. ${serving}`, cause: health.redis_fault };
  }
  if (fault) return { tone: "bad", label: "Not updating", outage: sentence(fault.message) };
  if (!health) return { tone: "plain", label: "Connecting" };
  if (health.lag_s == null) return { tone: "warn", label: "Waiting for a worker" };
  if (health.lag_s > BEHIND_S) return { tone: "warn", label: `${duration(health.lag_s)} behind` };
  return { tone: "good", label: "Live" };
}

export function pipelineCard(health) {
  if (!health) return null;
  const { lag_s: lag, snapshot_age_s: age, accounting } = health;
  const seconds = (value) => (value == null ? "–" : duration(value));
  const outcomes = Object.entries(accounting ? OUTCOMES : {}).map(([outcome, label]) =>
    figure(label, count(accounting[outcome]), null, outcome === "rejected" && accounting[outcome] ? "warn" : null));
  return card("Pipeline", "For all experiments together",
    h("dl.figures.small", null,
      figure("Counting lag", seconds(lag), null, lag > BEHIND_S ? "warn" : null),
      figure("Snapshot age", seconds(age), null, health.redis_fault ? "warn" : null),
      outcomes));
}
