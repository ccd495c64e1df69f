// The on-call controls. What each will do is for the server's dry run to say.

import { isLive } from "./arms.js";
import { choice, field, input } from "./dialog.js";
import { h } from "./dom.js";
import { stamp } from "./format.js";
import { changedOptions, optionFields } from "./options.js";
import { Mistyped, epochS, names, optional, percentage, readAll, seconds } from "./parse.js";
import { propose } from "./proposal.js";

const HOUR_S = 3600;

/** A button for a change. The buttons of one `key` take each other's place, and keep the focus. */
function control(report, label, { key = label, props, primary, made, ...question }) {
  const onclick = async () => (await propose(report, { confirm: label, ...question })) && made?.();
  return h(primary ? "button.primary" : "button", { key, onclick, ...props }, label);
}

const post = (action, body = {}) => () => ({ action, body });
const patch = (body) => ({ method: "PATCH", body });

export function experimentControls(report) {
  const controls = report.state === "archived"
    ? [remove(report)]
    : [promoteButton(report), pauseOrResume(report), stop(report), excludeButton(report), options(report), archive(report)];
  return h("div.buttons", { role: "group", "aria-label": "Controls" }, controls);
}

const promoteButton = (report) => report.verdict?.promoted === false && control(report, "Promote", {
  title: `Promote ${report.verdict.winner}?`,
  primary: true,
  request: post("stop"),
});

function pauseOrResume(report) {
  const resume = { key: "pause", title: `Resume ${report.name}?`, request: post("resume") };
  if (report.verdict) {
    return control(report, report.verdict.promoted ? "Resume" : "Set aside", { ...resume, confirm: "Set the verdict aside", danger: true });
  }
  if (report.state === "paused") return control(report, "Resume", resume);
  return control(report, "Pause", { key: "pause", title: `Pause ${report.name}?`, request: post("pause") });
}

const liveArms = (report) => report.arms.filter(isLive).map(({ name }) => [name, name]);

const stop = (report) => report.state !== "stopped" && control(report, "Stop", {
  title: `Stop ${report.name}?`,
  fields: (faults) => field("Winner", choice("winner", liveArms(report), report.verdict?.winner ?? report.leader), faults),
  confirm: "Stop and promote",
  danger: true,
  request: ({ winner }) => ({ action: "stop", body: { winner } }),
});

const archive = (report) => control(report, "Archive", {
  title: `Archive ${report.name}?`,
  text: "Every select for it will fail from now on. This cannot be undone.",
  confirm: "Archive for good",
  danger: true,
  request: post("archive"),
});

const remove = (report) => control(report, "Delete", {
  title: `Delete ${report.name}?`,
  text: "Its counts and history go, and its name can be used again. This cannot be undone.",
  confirm: "Delete for good",
  danger: true,
  request: () => ({ method: "DELETE" }),
  made: () => (location.hash = ""),
});

const options = (report) => control(report, "Options", {
  title: `Options of ${report.name}`,
  fields: (faults) => optionFields(faults, report.options),
  confirm: "Save",
  request(form) {
    const changed = changedOptions(form, report.options);
    return Object.keys(changed).length ? patch({ options: changed }) : null;
  },
});

/** Offers `span`, or else the last hour. */
export function excludeButton(report, span) {
  const nowS = Math.ceil(Date.now() / 1000);
  const [start, end] = span ?? [nowS - HOUR_S, nowS];
  return control(report, span ? "Exclude this span" : "Exclude", {
    title: `Exclude a span from ${report.name}?`,
    text: "Its impressions and all that followed them leave the statistics. You can undo this.",
    fields: (faults) => h("div.pairs", null,
      field("From (UTC)", input("from", { value: stamp(start) }), faults),
      field("To (UTC)", input("to", { value: stamp(end) }), faults)),
    confirm: "Exclude",
    danger: true,
    request(form) {
      const body = readAll(form, { from: epochS, to: epochS });
      if (body.to <= body.from) throw new Mistyped({ to: "A span must end after it starts." });
      return { action: "exclude", body };
    },
  });
}

export const includeButton = (report, { start, end }) => report.state !== "archived" && control(report, "Count again", {
  title: "Count this span again?",
  request: post("include", { from: start, to: end }),
});

export const addArmsButton = (report) => report.state !== "archived" && control(report, "Add arms", {
  title: `Add arms to ${report.name}`,
  fields: (faults) => [
    field("Names", h("textarea", { name: "add_arms", rows: 2 }), faults, "Parted by commas or lines."),
    h("div.pairs", null,
      field("Start from", choice("inherits", [["", "No evidence"], ...liveArms(report)]), faults, "Takes a fifth of that arm's evidence."),
      field("Largest share, %", input("max_share", { placeholder: 100 }), faults),
      field("Ramp up over", input("ramp_s", { placeholder: "0 s" }), faults)),
  ],
  confirm: "Add",
  request(form) {
    if (!form.add_arms.trim()) return null;
    const readers = { add_arms: names, max_share: optional(percentage(0.001, 100)), ramp_s: optional(seconds) };
    const { add_arms: added, ...settings } = readAll(form, readers);
    const inherits = form.inherits ? { arm: form.inherits } : undefined;
    return patch({ add_arms: added.map((name) => ({ name, inherits, ...settings })) });
  },
});

export function armControls(report, { name, retired, disabled }) {
  if (report.state === "archived" || retired) return null;
  const button = (key, verb, request, danger) =>
    control(report, verb, { key, title: `${verb} ${name}?`, props: { "aria-label": `${verb} ${name}` }, request, danger });
  const pin = report.pinned === name ? button("pin", "Unpin", post("unpin")) : button("pin", "Pin", post("pin", { arm: name }), true);
  return [
    !disabled && pin,
    disabled ? button("switch", "Enable", post("enable", { arm: name })) : button("switch", "Disable", post("disable", { arm: name }), true),
    button("retire", "Retire", () => patch({ retire_arms: [name] }), true),
  ];
}
