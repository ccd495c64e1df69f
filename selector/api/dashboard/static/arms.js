// Which arms stand out, and in which colour.

const COLOURS = [1, 2, 3, 4, 5, 6, 7, 8].map((number) => `--arm-${number}`);
const FEATURED = 6;
const INCUMBENCY = 1.25; // Arms in a close race must not trade colours at every update.

export const OTHERS = "--arm-other";

export const isLive = (arm) => !arm.retired && !arm.disabled;

export const byStanding = (a, b) => b.pbest - a.pbest || b.probability - a.probability;

/** Colours by name: for every arm if there are few, else for the leaders, who keep those in `before`. */
export function colourArms(arms, before = new Map()) {
  // A list's summary has only some of the arms, each with its `row` in the report.
  const byPlace = new Map(arms.map(({ name, row }, index) => [name, COLOURS[row ?? index]]));
  if ([...byPlace.values()].every(Boolean)) return byPlace;
  const weight = (arm) => Math.max(arm.pbest, arm.probability) * (before.has(arm.name) ? INCUMBENCY : 1);
  const names = arms.toSorted((a, b) => weight(b) - weight(a)).slice(0, FEATURED).map(({ name }) => name);
  const free = COLOURS.filter((colour) => !names.some((name) => before.get(name) === colour));
  return new Map(names.map((name) => [name, before.get(name) ?? free.shift()]));
}

/** From the lowest to the highest end of the intervals that are worth comparing. */
export function rateRange(arms) {
  const measured = arms.filter((arm) => isLive(arm) && arm.impressions);
  const ends = (measured.length ? measured : arms).flatMap((arm) => arm.interval);
  return [Math.min(...ends), Math.max(...ends)];
}

/** Forced measurement over the live arms, or null once it is over. */
export function measurement({ arms, forced_impressions: forced }) {
  const live = arms.filter(isLive);
  const waiting = live.filter((arm) => arm.measuring).length;
  const done = live.reduce((sum, arm) => sum + Math.min(arm.impressions, forced), 0);
  return waiting ? { waiting, done, needed: forced * live.length } : null;
}
