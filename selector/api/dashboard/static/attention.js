// The reasons for which an experiment may need an operator, the gravest first.

import { h } from "./dom.js";
import { sentence } from "./format.js";

const KINDS = {
  guardrail: ["Guardrail breached", "bad"],
  judge_failed: ["Evaluation failed", "bad"],
  events_lost: ["Events lost", "bad"],
  click_silence: ["No clicks", "bad"],
  verdict_waiting: ["Verdict waits", "good"],
  reopened: ["Reopened", "warn"],
  click_surge: ["Click surge", "warn"],
  click_drop: ["Click drop", "warn"],
  traffic_mismatch: ["Traffic mismatch", "warn"],
  no_values: ["No values", "warn"],
  not_compared: ["Not compared", "warn"],
  tiring_arm: ["Tiring arm", "warn"],
};

export function describeKind(kind) {
  const [label, tone] = KINDS[kind] ?? [sentence(kind.replaceAll("_", " ")), "warn"];
  return { label, tone };
}

export const gravestFirst = (kinds) => [...new Set([...Object.keys(KINDS).filter((kind) => kinds.includes(kind)), ...kinds])];

export function attentionMark(kind) {
  const { label, tone } = describeKind(kind);
  return h("span.mark", { key: kind, "data-tone": tone }, label);
}
