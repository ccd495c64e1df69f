// The on-call controls. Those that move traffic abruptly or discard something ask first.

import { asAdmin } from "./access.js";
import { experimentPath } from "./api.js";
import { ask, field, toast } from "./dialog.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { isLive } from "./arms.js";

async function operate(report, action, body = {}) {
  // Resuming also sets a verdict aside, which must not befall one that the operator has not seen.
  const revision = action === "resume" ? report.revision : null;
  try {
    const { changes } = await asAdmin("POST", `${experimentPath(report.name)}/${action}`, body, revision);
    toast(changes.join("; ") || "Nothing changed.");
  } catch (error) {
    throw error.status === 412 ? new Error("The experiment has just changed. Look at it again.") : error;
  }
}

const atOnce = (...change) => () => operate(...change).catch((error) => toast(error.message, "bad"));

const confirmed = (question, ...change) => () =>
  ask({ ...question, danger: true, submit: () => operate(...change) });

const button = (label, onclick, props) => h("button", { onclick, ...props }, label);

export function experimentControls(report) {
  if (report.state === "archived") return null;
  return h("div.buttons", { role: "group", "aria-label": "Controls" },
    pauseOrResume(report),
    report.state !== "stopped" && button("Stop…", () => askToStop(report), { key: "stop" }),
    button("Exclude…", () => askToExclude(report), { key: "exclude" }),
    button("Archive…", confirmed({
      title: `Archive ${report.name}?`,
      text: "Every select for it will fail from now on. This cannot be undone, and the name cannot be used again.",
      confirm: "Archive for good",
    }, report, "archive"), { key: "archive" }));
}

function pauseOrResume(report) {
  if (!report.verdict) {
    const action = report.state === "paused" ? "resume" : "pause";
    return button(action === "pause" ? "Pause" : "Resume", atOnce(report, action));
  }
  return button("Resume…", confirmed({
    title: `Resume ${report.name}?`,
    text: `The verdict for ${report.verdict.winner} is set aside, and all live arms compete for traffic.`,
    confirm: "Set the verdict aside",
  }, report, "resume"));
}

function askToStop(report) {
  const likely = report.verdict?.winner ?? report.leader;
  const options = report.arms.filter(isLive).map(({ name }) =>
    h("option", { value: name, selected: name === likely }, name));
  return ask({
    title: `Stop ${report.name}?`,
    text: "The winner gets all the traffic, until you resume the experiment or add an arm.",
    fields: field("Winner", h("select", { name: "winner" }, options)),
    confirm: "Stop and promote",
    danger: true,
    submit: (form) => operate(report, "stop", form),
  });
}

function askToExclude(report) {
  const time = (name, date) => {
    const local = new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
    return h("input", { name, type: "datetime-local", step: 1, required: true, value: local });
  };
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return ask({
    title: `Exclude a span from ${report.name}?`,
    text: `Its impressions and their clicks leave the statistics, and any verdict is reopened. You can undo this. Times are in ${zone}.`,
    fields: h("div.pairs", null,
      field("From", time("from", new Date(Date.now() - 3_600_000))), field("To", time("to", new Date()))),
    confirm: "Exclude",
    danger: true,
    submit: ({ from, to }) => operate(report, "exclude", { from: new Date(from), to: new Date(to) }),
  });
}

export function includeButton(report, { start, end }) {
  return report.state !== "archived" && button("Count again…", confirmed({
    title: "Count this span again?",
    text: `Every exclusion that overlaps ${moment(start)} to ${moment(end)} is undone, and any verdict is reopened.`,
    confirm: "Count again",
  }, report, "include", { from: start, to: end }));
}

export function armControls(report, arm) {
  if (report.state === "archived" || arm.retired) return null;
  const { name } = arm;
  const labelled = (key, verb, onclick) => button(verb, onclick, { key, "aria-label": `${verb} ${name}` });
  const pin = confirmed({
    title: `Pin ${name}?`,
    text: `It gets all the traffic of ${report.name} until you unpin it.`,
    confirm: "Pin",
  }, report, "pin", { arm: name });
  const disable = confirmed({
    title: `Disable ${name}?`,
    text: `It gets no traffic in ${report.name} until you enable it. Its data is kept.`,
    confirm: "Disable",
  }, report, "disable", { arm: name });
  if (arm.disabled) return labelled("switch", "Enable", atOnce(report, "enable", { arm: name }));
  return [
    report.pinned === name ? labelled("pin", "Unpin", atOnce(report, "unpin")) : labelled("pin", "Pin", pin),
    labelled("switch", "Disable", disable),
  ];
}
