// The charts of what is believed of the arms, and of the traffic that follows from it.

import { OTHERS, byStanding, isLive, rateRange } from "./arms.js";
import { density } from "./density.js";
import { h } from "./dom.js";
import { measure, plural, stamp } from "./format.js";
import { card, named, swatch } from "./parts.js";
import { chart, cssColour, literal } from "./plot.js";

const BACKGROUND_CURVES = 200;
const LABEL_LINE = /.{1,40}/gsu; // Cut short, two long names could read the same.
const LAST_STEP = 0.03; // The share of the width for which the newest value is drawn.

// By the milliseconds between ticks.
const TIME_TICKS = [
  { dtickrange: [null, 999], value: "%M:%S.%L" },
  { dtickrange: [1000, 59_000], value: "%H:%M:%S" },
  { dtickrange: [60_000, 21_600_000], value: "%H:%M" },
  { dtickrange: [21_600_001, 86_399_000], value: "%a %H:%M" },
  { dtickrange: [86_400_000, null], value: "%b %-d" },
];

export const placeholder = (text) => h("p.placeholder", null, text);

export function series(name, colour, more) {
  const label = name.match(LABEL_LINE).map(literal).join("<br>");
  const line = { color: cssColour(colour), width: 2, simplify: false, ...more.line };
  return { name: label, mode: "lines", ...more, line };
}

export function legend(report, colours) {
  const others = report.arms.length - colours.size;
  return h("ul.legend", { "aria-label": "Colours of the arms" },
    [...colours].map(([name, colour]) => h("li", { key: name }, swatch(colour), named(name))),
    others > 0 && h("li.others", null, swatch(OTHERS), plural(others, "other")));
}

/** `earlier` is an arm as it was, drawn dotted. */
export function posteriorCard(report, colours, { earlier, showPrior }) {
  const { label, ticks } = measure(report.options.reward);
  const note = `Where each arm's true ${report.options.reward === "click" ? label : "rate"} may lie`;
  if (!report.impressions && !showPrior) return card("Posteriors", note, placeholder("No impressions yet"));
  const live = report.arms.filter(isLive);
  const featured = live.filter(({ name }) => colours.has(name));
  const traces = [
    background(live.filter(({ name }) => !colours.has(name))),
    ...(earlier ? [ghost(earlier, colours.get(earlier.name) ?? OTHERS)] : []),
    ...featured.map((arm) => curve(arm, colours.get(arm.name))),
  ];
  const x = { range: paddedRange(report), tickformat: ticks, hoverformat: ticks.replace("~", ".3~"), nticks: 7 };
  const y = { visible: false, rangemode: "tozero" };
  return card("Posteriors", note,
    chart("Posterior curves. The table of arms has the figures.", traces, { x, y, hovermode: "closest" }));
}

function paddedRange({ arms, options }) {
  const [low, high] = rateRange(arms);
  const pad = (high - low) * 0.12;
  if (options.reward !== "click") return [low - pad, high + pad];
  return [Math.max(low - pad, 0), Math.min(high + pad, 1)];
}

const curve = (arm, colour) => series(arm.name, colour, {
  ...density(arm.posterior, 160),
  fill: "tozeroy",
  fillcolor: `${cssColour(colour)}22`,
  hovertemplate: "%{fullData.name}: %{x}<extra></extra>",
});

const ghost = (arm, colour) =>
  series("before", colour, { ...density(arm.posterior, 160), line: { dash: "dot" }, hoverinfo: "skip" });

/** Many faint curves as one trace with gaps, which is far quicker to draw. */
function background(arms) {
  const curves = arms.toSorted(byStanding).slice(0, BACKGROUND_CURVES).map((arm) => density(arm.posterior, 70));
  const joined = (axis) => curves.flatMap((points) => [...points[axis], null]);
  return series("others", OTHERS, { x: joined("x"), y: joined("y"), line: { width: 0.6 }, opacity: 0.6, hoverinfo: "skip" });
}

export const pbestCard = (trend, colours) =>
  trendCard("Chance of being best", "pbest over time, UTC", trend, () =>
    overTime(trend, "pbest", colours).map(([name, colour, points]) => series(name, colour, points)));

export const trafficCard = (trend, colours) =>
  trendCard("Traffic", "Each arm's share over time, UTC", trend, () =>
    overTime(trend, "probability", colours).map(band));

const band = ([name, colour, points]) => series(name, colour, {
  ...points,
  stackgroup: "all",
  fillcolor: `${cssColour(colour)}b3`,
  line: { ...points.line, width: 0 },
});

export const timeAxis = () => ({ type: "date", nticks: 4, tickformatstops: TIME_TICKS, hoverformat: "%Y-%m-%d %H:%M:%S UTC" });

function trendCard(title, note, trend, traces) {
  if (!trend?.points.length) return card(title, note, placeholder("No history yet"));
  const x = { ...timeAxis(), showspikes: true, spikethickness: 1, spikecolor: cssColour("--muted") };
  const y = { range: [0, 1.01], tickformat: ".0%", hoverformat: ".1%", dtick: 0.25 };
  return card(title, note, chart(note, traces(), { x, y, hovermode: "x unified" }));
}

/** A series for each coloured arm, and one for the sum of the rest. A value holds until the next. */
function overTime({ arms, points: known }, field, colours) {
  const last = known.at(-1);
  const points = [...known, { ...last, ts: last.ts + Math.max((last.ts - known[0].ts) * LAST_STEP, 3) }];
  const x = points.map(({ ts }) => stamp(ts, true));
  const summed = (columns) => ({
    x,
    y: points.map((point) => columns.reduce((sum, column) => sum + (point[field][column] ?? 0), 0)),
    line: { shape: "hv" },
  });
  const rest = [...arms.keys()].filter((column) => !colours.has(arms[column]));
  return [
    ...[...colours].map(([name, colour]) => [name, colour, summed([arms.indexOf(name)])]),
    ...(rest.length ? [[`${plural(rest.length, "other")} together`, OTHERS, summed(rest)]] : []),
  ];
}
