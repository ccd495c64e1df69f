// The only module that knows plotly.js, which loads when the first chart is drawn.

import { h } from "./dom.js";

const drawn = new Map(); // What each chart's element shows, as JSON.
let loading;

const resizing = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetWidth) Plotly.Plots.resize(target);
});

export const cssColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** plotly.js reads a label as HTML, TeX and a template. Character references are none of these. */
export const literal = (text) => text.replace(/[&<>%$]/g, (mark) => `&#${mark.charCodeAt(0)};`);

export const chart = (label, traces, axes) =>
  h("div.chart", { role: "img", "aria-label": label, draw: (element) => plot(element, traces, layout(axes)) });

async function plot(element, traces, layout) {
  await (loading ??= load());
  release();
  const wanted = JSON.stringify([traces, layout]);
  if (!element.isConnected || drawn.get(element) === wanted) return;
  const first = !drawn.has(element);
  drawn.set(element, wanted);
  await Plotly.react(element, traces, layout, { displayModeBar: false });
  if (first) resizing.observe(element);
}

function load() {
  const script = Object.assign(document.createElement("script"), { src: "assets/plotly.min.js" });
  document.head.append(script);
  return new Promise((resolve) => {
    script.onload = resolve;
    script.onerror = () => {
      script.remove();
      loading = null; // The next update tries again.
    };
  });
}

/** Frees the charts that have left the page. */
function release() {
  for (const element of drawn.keys()) {
    if (element.isConnected) continue;
    resizing.unobserve(element);
    Plotly.purge(element);
    drawn.delete(element);
  }
}

function layout({ x, y, ...more }) {
  const [line, family] = [cssColour("--line"), getComputedStyle(document.body).fontFamily];
  const axis = { fixedrange: true, zeroline: false, gridcolor: line, linecolor: line, automargin: true };
  return {
    font: { family, size: 11, color: cssColour("--muted") },
    margin: { t: 6, r: 10, b: 24, l: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    dragmode: false,
    hoverdistance: -1,
    hoverlabel: {
      namelength: -1,
      bgcolor: cssColour("--card"),
      bordercolor: line,
      font: { family, color: cssColour("--text") },
    },
    xaxis: { ...axis, showgrid: false, showline: true, tickangle: 0, ticklabelstandoff: 4, ...x },
    yaxis: { ...axis, ticklabelstandoff: 4, ...y },
    ...more,
  };
}
