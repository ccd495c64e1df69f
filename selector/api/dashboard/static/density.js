// A posterior's density, as points to draw.

const REACH = 7; // In standard deviations: enough for the long tail of a skewed Beta.

/** Evaluates it where it has mass, and scales the area to 1. */
export function density({ family, mean, sd, alpha, beta }, points) {
  const [floor, ceiling] = family === "beta" ? [0, 1] : [-Infinity, Infinity];
  const low = Math.max(mean - REACH * sd, floor);
  const step = (Math.min(mean + REACH * sd, ceiling) - low) / points;
  if (!(step > 0)) return { x: [], y: [] };
  // Midpoints, because a Beta's density may be infinite at 0 and 1.
  const x = Array.from({ length: points }, (_, index) => low + (index + 0.5) * step);
  const logs = x.map((rate) => family === "beta"
    ? (alpha - 1) * Math.log(rate) + (beta - 1) * Math.log1p(-rate)
    : -(((rate - mean) / sd) ** 2) / 2);
  const peak = Math.max(...logs);
  const heights = logs.map((log) => Math.exp(log - peak));
  const area = step * heights.reduce((sum, height) => sum + height);
  return { x, y: heights.map((height) => height / area) };
}
