// The last few shots, beside what was expected of them.
import { shotLink } from "./charts.js";
import { fill, h, table } from "./dom.js";
import { heading, valueOf } from "./format.js";
import { prose } from "./remedies.js";

const MAX_OUTCOMES = 3;

/** Goals first, then constraints. */
export function mainOutcomes(state) {
  const rank = (one) => (one.goal ? 0 : one.critical ? 1 : (one.at_most ?? one.at_least) === undefined ? 3 : 2);
  return [...state.outcomes].sort((a, b) => rank(a) - rank(b)).slice(0, MAX_OUTCOMES);
}

export const rowStyle = (remarks) =>
  ".violation".repeat(remarks.includes("VIOLATION")) + ".excluded".repeat(remarks.includes("excluded"));

export function latestShots(element, state) {
  const outcomes = mainOutcomes(state);
  const own = state.latest[0]?.dataset === state.status.name;
  const row = ({ id, dataset, remarks, notes, results, expected }) =>
    h(
      `tr${rowStyle(remarks)}`,
      h("td", h("a", { href: shotLink(dataset, id) }, id)),
      outcomes.map(({ name }) =>
        h(
          "td.number.value",
          h("strong", valueOf(results, name)),
          valueOf(expected, name) && h("span.quiet.small", ` (${expected[name]})`),
        ),
      ),
      h(
        "td.text.small",
        h("span.bad", remarks.join(", ")),
        remarks.length > 0 && notes.length > 0 && ": ",
        prose(
          [own && id === state.status.best_shot?.trial && "★ best", ...notes].filter(Boolean).join(" · ").slice(0, 200),
        ),
      ),
    );
  const headers = [own ? "Trial" : "Shot", ...outcomes.map((one) => h("th.number", heading(one))), ""];
  const aside = own ? "(with what was expected)" : `(imported, of ${state.latest[0]?.dataset})`;
  const title = h("h2", "Latest shots ", h("span.quiet.small", aside));
  fill(element, state.latest.length > 0 && [title, table(headers, state.latest.map(row))]);
}
