// Numbers and times as people read them.

function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (number) => format(number).replace("-", "−");
}

export const count = formatter({ maximumFractionDigits: 0 });
const AMOUNT = { maximumSignificantDigits: 3, maximumFractionDigits: 0, roundingPriority: "morePrecision" };
export const amount = formatter(AMOUNT);
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const tenth = formatter({ maximumSignificantDigits: 2 });
const signedPercent = formatter({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });
const tenths = formatter({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
const threeDigits = formatter({
  style: "percent",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

/** A relative difference. Early on, an interval has next to no upper end. */
export const change = (ratio) => (ratio > 10 ? "over +1,000%" : signedPercent(ratio));

export const liftRange = (bounds) => bounds.map(change).join(" to ");

/** Whether the interval of a lift spans more than from nothing to double. */
export const tooEarly = ([low, high]) => high - low > 2;

/** From ten million on, three digits and a letter: 4.14B. */
export const brief = (number, write = count) => (Math.abs(number) < 1e7 ? write(number) : compact(number));

export const gain = (number) => `${number > 0 ? "+" : ""}${brief(number, Math.abs(number) < 10 ? tenth : count)}`;

/** A chance or a share. Rounding never makes it look impossible or certain. */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  return tenths(share);
}

export function ctr(rate) {
  if (rate < 0.00001) return rate ? "<0.001%" : "0%";
  return rate < 0.001 ? `${(100 * rate).toFixed(3)}%` : threeDigits(rate);
}

/** How to name and write an outcome per impression. */
export function measure(outcome) {
  if (outcome === "click") return { label: "CTR", write: ctr, ticks: "~%" };
  return { label: `${sentence(outcome)} per impression`, write: amount, ticks: "~g" };
}

export const rewardUnit = (reward) => (reward === "click" ? "clicks" : reward);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const RFC_3339 = /(?<= )(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)Z(?=[ ,.;]|$)/g;

/** The server's words with a capital, and their times as the rest of the page writes them. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(RFC_3339, "$1 $2 UTC");

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${seconds < 10 ? +seconds.toFixed(1) : count(seconds / size)} ${unit}`;
}

export const verdictIn = (days) => `verdict in about ${days < 2 ? duration(days * 86400) : plural(days, "day")}`;

// Every time is in UTC, as in the server's messages, its alerts and the commands.

/** `2027-03-14 09:30:00`, which a form takes back and plotly.js draws as it is. */
export const stamp = (epochS, exact = false) =>
  new Date(epochS * 1000).toISOString().slice(0, exact ? 23 : 19).replace("T", " ");

export const moment = (epochS) => `${stamp(epochS)} UTC`;

export const span = (startS, endS) => `${stamp(startS)} to ${moment(endS)}`;
