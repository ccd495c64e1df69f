// Picks the page from the address, and keeps it and the frame around it current.

import { forgetButton, lockedView } from "./access.js";
import { Refusal, get } from "./api.js";
import { h, render } from "./dom.js";
import { ExperimentPage } from "./experiment.js";
import { moment, sentence } from "./format.js";
import { keepLive, refresh } from "./live.js";
import { Overview } from "./overview.js";
import { condition, pipelineCard } from "./pipeline.js";

const main = document.querySelector("main");
let page, health, fault, loadedAtS;

function openPage() {
  const name = new URLSearchParams(location.hash.slice(1)).get("experiment");
  page = name ? new ExperimentPage(name) : new Overview();
  loadedAtS = null;
  document.title = `${page.title} · adpick`;
  render(main);
  draw();
}

async function load() {
  const loading = page;
  const [checked, loaded] = await Promise.allSettled([get("health"), loading.load()]);
  health = checked.value ?? health;
  fault = checked.reason ?? loaded.reason;
  if (!fault && loading === page) loadedAtS = Date.now() / 1000;
  if (fault && !(fault instanceof Refusal)) reportError(fault);
}

function draw() {
  const { tone, label, outage, cause } = condition(health, fault);
  render(document.querySelector("#session"), forgetButton(), h("span.pulse", { "data-tone": tone }, label));
  render(document.querySelector("#outage"), outage && h("p", null,
    h("strong", null, outage),
    loadedAtS && ` The figures are from ${moment(loadedAtS)}.`,
    cause && h("small", null, sentence(cause))));
  main.toggleAttribute("data-stale", Boolean(outage));
  render(main, fault?.wantsToken ? lockedView() : [page.view(), pipelineCard(health)]);
}

addEventListener("hashchange", () => {
  openPage();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  refresh();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
openPage();
keepLive(load, draw);
