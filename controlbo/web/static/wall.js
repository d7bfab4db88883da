// The wall: any danger, the next shot beside the best setting, the last result and the trend. It fills one screen.
import { facts, fill, h, table } from "./dom.js";
import { assignments, exact, valueOf, withUnit } from "./format.js";
import { mainOutcomes, rowStyle } from "./latest.js";
import { alerts, prose } from "./remedies.js";
import { phaseOf } from "./run.js";
import { isUnsettled, titleOf } from "./trial.js";
import { figure, following } from "./views.js";

const FEW = 4; // parameters, which leave room for the trend below them
const NO_BREAK = "\u00a0";
const SMALLEST = 0.4; // of the usual type

export function wallPage(page) {
  const [banners, settings, outlook, last, trend] = [
    "div.stack.banners",
    ...Array(3).fill("section.card"),
    "figure.card",
  ].map((one) => h(one));
  const updateTrend = figure({ name: "outcomes", title: "Outcome by shot" }, trend, 1);
  let [state, answer] = [null, {}];
  const updateAnswer = following(
    () => "views/answer?",
    settings,
    (found) => ((answer = found), redraw()),
  );
  const [left, right] = [h("div.stack", settings), h("div.stack", outlook, last)];
  page.append(banners, h("div.columns", left, right));
  addEventListener("resize", () => page.hidden || fit());

  function redraw() {
    const { run, latest } = state;
    const trial = state.open.find((one) => !one.broken.length);
    const refused = state.open.find((one) => one.broken.length);
    const dangers = [
      trial && isUnsettled(trial, state) && `Trial ${trial.id} may have been fired, and has no result`,
      refused && `${titleOf(refused, state)}: ${refused.broken[0]}`,
      run?.error && !run.held && "The run has stopped with an error",
    ];
    const headers = [
      "",
      trial ? titleOf(trial, state).replace(/ (?=\d)/, NO_BREAK) : "No shot is waiting",
      answer.title ?? "No best setting yet",
    ];
    const context = trial && assignments(trial.context, state.context);
    const bestAt = answer.best && assignments(answer.best.context, state.context, 6);
    const next = state.parameters.map((one) => ({
      name: one.name,
      value:
        trial && Object.hasOwn(trial.parameters, one.name) && withUnit(exact(valueOf(trial.parameters, one.name)), one),
    }));
    const atContext = (value) => (value ? [{ name: "at", detail: value }] : []);
    fill(banners, alerts(dangers.filter(Boolean), ".danger"));
    fill(
      settings,
      sideBySide(
        headers,
        [...next, ...atContext(context)],
        [...(answer.setting ?? []), ...atContext(bestAt)],
        ".values",
      ),
      !answer.best && h("p.quiet", prose(answer.why ?? answer.lead)),
      run && h("p.quiet", phaseOf(run)),
    );
    const [expected, believed] = [trial?.expected ?? [], answer.confidence ?? []];
    fill(outlook, expected.length + believed.length > 0 && sideBySide(["", "Next", "Best"], expected, believed));
    fill(last, latest.length ? lastShot(latest[0], state) : h("h2", "No shot yet"));
    const roomier = state.parameters.length > FEW ? right : left;
    if (trend.parentNode !== roomier) roomier.append(trend);
    fit();
  }

  /** Shrinks the type until all is on the screen. */
  function fit() {
    for (const card of [settings, outlook]) {
      const overflows = (one) => one.scrollHeight > one.clientHeight + 1 || one.scrollWidth > one.clientWidth + 1;
      let size = 1;
      do card.style.fontSize = `${size}rem`;
      while ((overflows(card.parentNode) || [...card.children].some(overflows)) && (size *= 0.93) > SMALLEST);
    }
  }

  return (now) => {
    state = now;
    redraw();
    updateAnswer(state);
    updateTrend(state);
  };
}

/** A row for each fact that the next shot or the best setting has. */
function sideBySide(headers, next, best, style = "") {
  const cell = (list, name) => {
    const fact = list.find((one) => one.name === name);
    return h("td.number", h("strong", fact?.value), h("div.quiet.detail", fact?.detail));
  };
  const names = [...new Set([...next, ...best].map(({ name }) => name))];
  const rows = names.map((name) => h("tr", h("th", name), cell(next, name), cell(best, name)));
  return table(headers, rows, style);
}

function lastShot({ title, remarks, results }, state) {
  const shown = mainOutcomes(state)
    .filter(({ name }) => valueOf(results, name))
    .map((one) => ({ name: one.name, value: withUnit(results[one.name], one) }));
  const rate = state.status.success_rate;
  return [
    h("h2", `Last: ${title[0].toLowerCase()}${title.slice(1)} `, h("span.bad", remarks.join(", "))),
    h(
      `div.row${rowStyle(remarks)}`,
      h("div.value", facts(shown)),
      rate !== null && facts([{ name: "Success so far", value: `${Math.round(100 * rate)}%` }]),
    ),
  ];
}
