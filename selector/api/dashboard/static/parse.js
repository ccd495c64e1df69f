// Reads what people type. A reader takes trimmed text, and throws an Error that says what it wants.

const SECONDS = { "": 1, s: 1, sec: 1, second: 1, m: 60, min: 60, minute: 60, h: 3600, hr: 3600, hour: 3600, d: 86400, day: 86400, w: 604800, week: 604800 };
const MOMENT = /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d?:\d\d)(:\d\d(?:\.\d+)?)?)? ?(?:Z|UTC|([+-]\d\d:\d\d))?$/i;

/** What is wrong with a form, by the name of each field. */
export class Mistyped extends Error {
  constructor(fields) {
    super(Object.values(fields).join(" "));
    this.fields = fields;
  }
}

/** Gives each field's text to its reader, and throws all their complaints together. */
export function readAll(form, readers) {
  const [values, faults] = [{}, {}];
  for (const [name, read] of Object.entries(readers)) {
    try {
      values[name] = read(form[name].trim());
    } catch (error) {
      faults[name] = error.message;
    }
  }
  if (Object.keys(faults).length) throw new Mistyped(faults);
  return values;
}

export const optional = (read, otherwise) => (text) => (text ? read(text) : otherwise);

/** A comma before three digits groups thousands, and any other is the decimal mark. */
export function number(text) {
  const grouped = /^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text);
  const plain = text.replace("−", "-").replaceAll(",", grouped ? "" : ".");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain)) throw new Error("This is not a number.");
  return Number(plain);
}

/** "5" and "5%" are both 0.05. */
export const percentage = (low, high) => (text) => {
  const percent = number(text.replace(/\s*%$/, ""));
  if (percent < low || percent > high) throw new Error(`Give a percentage from ${low} to ${high}.`);
  return Number((percent / 100).toPrecision(12));
};

export function seconds(text) {
  const [, size, unit] = text.toLowerCase().match(/^([\d.,]+)\s*(|[a-z]|[a-z]{2,}?)(?:(?<=[a-z]{2})s)?$/) ?? [];
  if (!Object.hasOwn(SECONDS, unit)) throw new Error("Give a time such as 90 s, 30 min, 12 h or 7 d.");
  return number(size) * SECONDS[unit];
}

/** Epoch seconds. A time is in UTC unless it gives its own offset. */
export function epochS(text) {
  const [, day, time = "0:00", second = "", offset = "Z"] = text.match(MOMENT) ?? [];
  const ms = Date.parse(`${day}T${time.padStart(5, "0")}${second}${offset}`);
  // Date.parse takes 30 February for a day in March.
  if (Number.isNaN(ms) || !new Date(day).toISOString().startsWith(day)) throw new Error("Give a time such as 2027-03-14 09:30.");
  return ms / 1000;
}

/** Parted by commas or lines. Double quotes keep a comma inside a name. */
export function names(text) {
  const found = [...text.matchAll(/\s*"([^"\n]+)"|[^,\n]+/g)].map(([whole, quoted]) => quoted ?? whole.trim()).filter(Boolean);
  if (!found.length) throw new Error("Name at least one.");
  return found;
}

export const lines = (read) => (text) => text.split("\n").map((line) => line.trim()).filter(Boolean).map(read);

export function outcome(line) {
  const [, name, after, within] = line.match(/^(.+?)(?: after (click|impression))?(?: within (.+))?$/);
  return { name, after, window_s: within && seconds(within) };
}

export function guardrail(line) {
  const [, name, least, most] = line.match(/^(.+?)(?: at least (.+?))?(?: at most (.+))?$/);
  if (!least && !most) throw new Error("Give a bound, as in “hide at most +20%”.");
  const lift = optional(percentage(-99.9, 100_000));
  return { outcome: name, min_lift: lift(least), max_lift: lift(most) };
}
