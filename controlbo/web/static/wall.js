// The wall: the next shot, the last one and the trend, in large type. It has no controls.
import { alerts, facts, fill, h, table } from "./dom.js";
import { assignments, brief, change, exact, outcomeOf, valueOf, withUnit } from "./format.js";
import { mainOutcomes } from "./latest.js";
import { expectations } from "./prediction.js";
import { phaseOf } from "./run.js";
import { isUnsettled, titleOf } from "./trial.js";
import { figure } from "./views.js";
import { violationNotices } from "./violations.js";

const MANY = 6; // parameters, past which the type gets smaller

export function wallPage(page) {
  const [banners, next, last, trend] = [h("div.stack.banners"), h("section.card"), h("section.card"), h("figure.card")];
  const updateTrend = figure({ name: "outcomes", title: "Outcomes by shot" }, trend, 1);
  page.append(banners, next, h("div.stack", last, trend));
  return (state) => {
    const { run } = state;
    const [latest] = state.latest;
    const trial = state.open.find((one) => !one.broken.length);
    const refused = state.open.find((one) => one.broken.length);
    const dangers = [
      ...violationNotices(state),
      trial && isUnsettled(trial, state) && `Trial ${trial.id} may have been fired, and has no result`,
      refused && `${titleOf(refused, state)}: ${refused.broken[0]}`,
      run?.error && !run.held && "The run has stopped with an error",
    ];
    fill(banners, alerts(dangers.filter(Boolean), ".danger"));
    fill(next, trial ? nextShot(trial, state) : h("h2", "No shot is waiting"), run && h("p.quiet", phaseOf(run)));
    fill(last, latest ? lastShot(latest, state) : h("h2", "No shot yet"));
    updateTrend(state);
  };
}

function nextShot(trial, state) {
  const row = (declared) => {
    const value = valueOf(trial.parameters, declared.name);
    const moved = trial.state === "proposed" && change(value, valueOf(state.previous, declared.name));
    return h(
      "tr",
      h("th", declared.name),
      h("td.number", withUnit(exact(value), declared)),
      h("td.change.number.quiet", moved),
    );
  };
  return [
    h("h2", titleOf(trial, state)),
    h("p.quiet", assignments(trial.context, state.context)),
    table(null, state.parameters.map(row), state.parameters.length > MANY ? ".values.many" : ".values"),
    facts(expectations(trial.prediction, state).slice(0, 4)),
  ];
}

function lastShot(trial, state) {
  const { best_shot: best, success_rate: rate } = state.status;
  const [outcomes, goal] = [
    mainOutcomes(state).filter(({ name }) => outcomeOf(trial, name)),
    state.outcomes.find((one) => one.goal),
  ];
  const remark = state.status.violations.includes(trial.id) ? " VIOLATION" : trial.state === "failed" && " failed";
  const shown = [
    ...outcomes.map((one) => ({ name: one.name, value: withUnit(outcomeOf(trial, one.name), one) })),
    rate !== null
      ? { name: "Success so far", value: `${Math.round(100 * rate)}%` }
      : best && { name: `Best: trial ${best.trial}`, value: withUnit(brief(best.outcomes[goal.name]), goal) },
  ];
  return [
    h("h2", `Last: trial ${trial.id}`, h("span.bad", remark)),
    facts(shown.filter(Boolean)),
  ];
}
