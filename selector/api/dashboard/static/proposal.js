// No change is blind: a dialog shows the server's dry run, and confirming applies the change only to
// the revision that the dry run saw.

import { asOperator } from "./access.js";
import { experimentPath, get } from "./api.js";
import { Dialog, field, input, toast } from "./dialog.js";
import { h } from "./dom.js";
import { count, duration, percent, plural, sentence } from "./format.js";
import { refresh } from "./live.js";
import { named, revisionLine } from "./parts.js";

const TYPING_MS = 300;
const LISTED = 8;

/**
 * `request` turns the form's values into `{method, action, body}`, or into null while there is
 * nothing to ask yet. Resolves to whether the change was made.
 */
export const propose = (report, question) => new Proposal(report, question).dialog.closed;

class Proposal {
  #report;
  #question;
  #preview = null; // The dry run of the form as it stands.
  #asking = null; // The dry run that is awaited. Answers to earlier ones are dropped.
  #missed = null; // The revisions since the page that the operator acted on, if there are any.
  #failed = false;
  #typing;

  constructor(report, question) {
    this.#report = report;
    this.#question = question;
    this.dialog = new Dialog({
      ...question,
      cancelFirst: !question.fields,
      fields: (faults) => this.#view(faults),
      ready: () => this.#preview?.changes.length > 0,
      edited: ({ target }) => target.name === "reason" || this.#look(TYPING_MS),
      submit: (form) => this.#apply(form),
    });
    this.#look(0);
  }

  #request(form) {
    const request = this.#question.request(form);
    const path = [experimentPath(this.#report.name), request?.action].filter(Boolean).join("/");
    return request && { body: {}, ...request, path };
  }

  #look(afterMs) {
    const asking = (this.#asking = Symbol());
    [this.#preview, this.#failed] = [null, false];
    this.dialog.show();
    clearTimeout(this.#typing);
    this.#typing = setTimeout(async () => {
      if (!this.dialog.open) return;
      const { preview, missed, error } = await this.#dryRun().catch((error) => ({ error }));
      if (asking !== this.#asking) return;
      [this.#asking, this.#preview, this.#missed] = [null, preview, missed ?? this.#missed];
      this.#failed = Boolean(error) && (error.wantsToken || error.status === 0 || error.status >= 500);
      this.dialog.show(error);
    }, afterMs);
  }

  async #dryRun() {
    const request = this.#request(this.dialog.values);
    if (!request) return {};
    const preview = await asOperator({ ...request, query: { dry_run: true } });
    return { preview, missed: preview.revision > this.#report.revision ? await this.#revisionsSince() : null };
  }

  async #revisionsSince() {
    const { history } = await get(`${experimentPath(this.#report.name)}/history`, { limit: LISTED });
    return history.filter(({ revision }) => revision > this.#report.revision);
  }

  async #apply(form) {
    const request = { ...this.#request(form), query: { reason: form.reason.trim() }, revision: this.#preview.revision };
    try {
      toast((await asOperator(request)).changes.join("; ") || "Nothing changed.");
    } catch (error) {
      if (error.status === 0 || error.status >= 500) {
        throw new Error(`${sentence(error.message).replace(/\.?$/, ".")} The change may have been made. Confirming again cannot make it twice.`);
      }
      if (error.status !== 412) throw error;
      this.#missed = await this.#revisionsSince();
      this.#look(0);
      return false;
    } finally {
      refresh();
    }
  }

  #view(faults) {
    return [
      this.#question.fields?.(faults),
      this.#missed && h("div.callout.conflict", { "data-tone": "warn", role: "alert" },
        h("p", null, h("strong", null, "The experiment has changed since you looked."), " Read this, then confirm afresh."),
        h("ul.lines", null, this.#missed.map(revisionLine))),
      this.#asking && h("p.effect.note", null, "Asking the server what this will do…"),
      this.#preview && effect(this.#preview, this.#report),
      this.#failed && h("button", { type: "button", onclick: () => this.#look(0) }, "Try again"),
      field("Reason", input("reason", { maxlength: 500, autocapitalize: "sentences" }), faults, "Optional. It is kept in the history."),
    ];
  }
}

function effect({ changes, in_force: inForce, spans, warnings }, report) {
  return h("section.effect", { "aria-label": "What this will do", "aria-live": "polite" },
    h("h3", null, "What this will do"),
    h("ul", null, (changes.length ? changes : ["nothing: it is so already"]).map((line) => h("li", null, sentence(line)))),
    spans.map(spanLine),
    warnings.map((warning) => h("p", { "data-tone": "warn" }, sentence(warning))),
    h("p", null, sentence(inForce.summary)),
    // The shares come from today's evidence, which a span is about to change.
    inForce.shares && !spans.length && shifts(report.arms, inForce.shares));
}

const spanLine = ({ from, to, impressions, clicks }) =>
  h("p", null, `That is ${duration(to - from)}`,
    impressions == null ? ". Its counts cannot be read now." : `, with ${plural(impressions, "impression")} and ${plural(clicks, "click")}.`);

/** The arms whose traffic is largest, now or afterwards, if any of it moves. */
function shifts(arms, shares) {
  const now = new Map(arms.map(({ name, probability }) => [name, probability]));
  const rows = Object.entries(shares).map(([name, after]) => ({ name, before: now.get(name) ?? 0, after }));
  if (rows.every(({ before, after }) => percent(before) === percent(after))) return null;
  const size = ({ before, after }) => Math.max(before, after);
  const shown = rows.length > LISTED ? rows.toSorted((a, b) => size(b) - size(a)).slice(0, LISTED) : rows;
  return h("ul.shifts", { "aria-label": "Traffic" },
    shown.map(({ name, before, after }) =>
      h("li", null, named(name), h("span.number", null, h("span.note", null, `${percent(before)} → `), percent(after)))),
    rows.length > LISTED && h("li.note", null, `and ${count(rows.length - LISTED)} more`));
}
