// Numbers and times as people read them.

function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (number) => format(number).replace("-", "−");
}

export const count = formatter({ maximumFractionDigits: 0 });
export const signed = formatter({ maximumFractionDigits: 0, signDisplay: "exceptZero" });
const AMOUNT = { maximumSignificantDigits: 3, maximumFractionDigits: 0, roundingPriority: "morePrecision" };
export const amount = formatter(AMOUNT);
export const signedAmount = formatter({ ...AMOUNT, signDisplay: "exceptZero" });
const signedPercent = formatter({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });
const tenths = formatter({ style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 });
const threeDigits = formatter({
  style: "percent",
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});

/** A relative difference. Early on, an interval has next to no upper end. */
export const change = (ratio) => (ratio > 10 ? "over +1,000%" : signedPercent(ratio));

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

/** How to name and write an experiment's reward per impression. */
export function reward({ options }) {
  if (options.reward === "value") return { label: "Value per impression", write: amount, ticks: "~g" };
  return { label: "CTR", write: ctr, ticks: "~%" };
}

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${seconds < 10 ? +seconds.toFixed(1) : count(seconds / size)} ${unit}`;
}

export const moment = (epochS) =>
  new Date(epochS * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
