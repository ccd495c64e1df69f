// What operators have done to an experiment.

import { includeButton } from "./controls.js";
import { h } from "./dom.js";
import { moment, sentence } from "./format.js";
import { card } from "./parts.js";

const LATEST = 6;

export function exclusionsCard(report) {
  const spans = report.exclusions.map((span) =>
    h("li", { key: `${span.start} ${span.end}` },
      h("span", null, `${moment(span.start)} to ${moment(span.end)}`), includeButton(report, span)));
  return spans.length > 0 && card("Excluded", "Left out of the statistics", h("ul.lines", null, spans));
}

export function historyCard(history) {
  const lines = history.slice(-LATEST).reverse().map(({ revision, at, action, changes }) =>
    h("li", { key: revision },
      h("span", null, sentence(changes.join("; ") || action)), h("span.note", null, moment(at))));
  const note = history.length > LATEST ? `The last ${LATEST} of ${history.length}` : null;
  return lines.length > 0 && card("Changes", note, h("ul.lines", null, lines));
}
