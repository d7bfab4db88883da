// The last few shots, beside what was expected of them.
import { fill, h, table } from "./dom.js";
import { brief, heading, outcomeOf, valueOf } from "./format.js";

const MAX_OUTCOMES = 3;

/** Goals first, then constraints. */
export function mainOutcomes(state) {
  const rank = (one) => (one.goal ? 0 : one.critical ? 1 : (one.at_most ?? one.at_least) === undefined ? 3 : 2);
  return [...state.outcomes].sort((a, b) => rank(a) - rank(b)).slice(0, MAX_OUTCOMES);
}

export function latestShots(element, state) {
  const outcomes = mainOutcomes(state);
  const row = (trial) => {
    const violation = state.status.violations.includes(trial.id);
    const cell = ({ name }) => {
      const expected = !trial.proposed && outcomeOf(trial, name) && valueOf(trial.prediction.outcomes, name);
      return h(
        "td.number",
        h("strong", outcomeOf(trial, name)),
        expected && h("span.quiet.small", ` (${brief(expected.mean, 3)})`),
      );
    };
    const remarks = [
      trial.id === state.status.best_shot?.trial && "★ best",
      trial.reason && `failed: ${trial.reason}`,
      trial.note,
    ].filter(Boolean);
    return h(
      violation ? "tr.violation" : "tr",
      h("td", trial.id),
      outcomes.map(cell),
      h("td.text.small", violation && h("span.bad", "✖ VIOLATION "), remarks.join(" · ").slice(0, 200)),
    );
  };
  const headers = ["Trial", ...outcomes.map((one) => h("th.number", heading(one))), ""];
  const title = h(
    "h2",
    "Latest shots ",
    state.latest.some((trial) => trial.prediction.outcomes) && h("span.quiet.small", "(with what was expected)"),
  );
  fill(element, state.latest.length > 0 && [title, table(headers, state.latest.map(row))]);
}
