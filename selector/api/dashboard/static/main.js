// Picks the page from the address, and keeps it and the frame around it current.

import { lockedView } from "./access.js";
import { token } from "./api.js";
import { h, render } from "./dom.js";
import { ExperimentPage } from "./experiment.js";
import { moment, sentence } from "./format.js";
import { Poll, onRedraw } from "./live.js";
import { Overview } from "./overview.js";
import { Pipeline } from "./pipeline.js";

const REST_PER_WORK = 3; // A wide report takes work to make, unlike the pipeline's health.

const main = document.querySelector("main");
let page, poll, pipeline, list;
let lock = null; // The refusal that hides the page until the server lets it load.

/** Starts afresh, so that nothing which an earlier token read can show again. */
function startSession() {
  pipeline?.poll.stop();
  [pipeline, list] = [new Pipeline(), null];
  openPage();
}

function openPage() {
  const address = new URLSearchParams(location.hash.slice(1));
  const name = address.get("experiment");
  if (page === list && list) list.scrollY = scrollY;
  if (!name && list?.link !== `#${address}`) list = new Overview(address, list);
  page = name ? new ExperimentPage(name, list?.link ?? "#") : list;
  poll?.stop();
  poll = new Poll(page.load.bind(page), REST_PER_WORK);
  document.title = `${page.title} · adpick`;
  draw();
  scrollTo(0, page.scrollY ?? 0);
}

function forgetToken() {
  token.forget();
  lock = new Error("the token was forgotten");
  startSession();
}

function draw() {
  if (poll.fault?.wantsToken) lock = poll.fault;
  else if (poll.loadedAtS && !poll.fault) lock = null;
  const { tone, label, outage, cause } = lock ? { tone: "plain", label: "Locked" } : pipeline.condition(poll.fault);
  render(document.querySelector("#session"),
    token.get() && !lock && pipeline.caller && h("span.note", null, pipeline.caller),
    token.get() && h("button.quiet", { onclick: forgetToken }, "Forget token"),
    h("span.pulse", { "data-tone": tone }, label));
  render(document.querySelector("#outage"), outage && h("p", { "data-tone": tone },
    h("strong", null, outage),
    poll.fault && poll.loadedAtS && ` The figures are from ${moment(poll.loadedAtS)}.`,
    cause && h("small", null, sentence(cause))));
  main.toggleAttribute("data-stale", Boolean(outage));
  render(main, h("div.page", { key: lock ? null : page.path },
    lock ? lockedView(lock, page.path) : [page.view(pipeline), pipeline.view()]));
}

// The second click of a double click, or a key held down, would press whatever has come in its way.
function once(event) {
  if (!event.target.closest("button") || !(event.detail > 1 || (event.repeat && event.key === "Enter"))) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", once, { capture: true });
addEventListener("keydown", once, { capture: true });
addEventListener("hashchange", () => {
  const wasList = page === list;
  openPage();
  if (!wasList || page !== list) main.focus({ preventScroll: true });
});
history.scrollRestoration = "manual";
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
onRedraw(draw);
startSession();
