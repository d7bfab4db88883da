// What is expected of a setting, how surely, and why.
import { assignments, brief, digitsFor, named, percent, withUnit } from "./format.js";

export function expectations(prediction, state) {
  const span = (low, high) => `95%: ${low} to ${high}`;
  const chance = (name, share, { low, high } = {}) =>
    share !== undefined && {
      name,
      value: percent(share),
      detail: low !== undefined && span(percent(low), percent(high)),
    };
  const expected = ([name, { mean, low, high }]) => {
    const digits = digitsFor(low, high);
    return {
      name,
      value: withUnit(brief(mean, digits), named(state.outcomes, name)),
      detail: span(brief(low, digits), brief(high, digits)),
    };
  };
  return [
    chance("Chance of success", prediction.success?.chance, prediction.success),
    ...Object.entries(prediction.outcomes ?? {}).map(expected),
    ...Object.entries(prediction.risk ?? {}).map(([name, risk]) =>
      chance(`Risk of breaking ${name}`, risk.share, risk),
    ),
    chance("Constraints hold", prediction.feasible),
    chance("No result", prediction.failure),
  ].filter(Boolean);
}

export function reasons(prediction, state) {
  const goal = state.outcomes.find((outcome) => outcome.goal);
  const priors = [
    ...(prediction.model ? [[goal.name, prediction.model]] : []),
    ...Object.entries(prediction.models ?? {}),
  ];
  const about = named(state.outcomes, prediction.nearest_of) ?? goal;
  const near = ({ dataset, shot, at_least, outcome, distance }) => {
    const which = dataset === state.status.name ? `trial ${shot}` : `shot ${shot} of ${dataset}`;
    return `${which} gave ${at_least ? "at least " : ""}${withUnit(brief(outcome), about)} (${distance < 0.01 ? "<1" : Math.round(100 * distance)}% of a range away)`;
  };
  return [
    prediction.note,
    ...priors.map(
      ([name, { expects, trust }]) =>
        `The prior model alone expects ${name} = ${withUnit(brief(expects, 3), named(state.outcomes, name))}. Trust in it: ${percent(trust)}.`,
    ),
    ...Object.entries(prediction.datasets ?? {}).map(
      ([name, { trust, account }]) => `Trust in ${name}: ${percent(trust)} (${account}).`,
    ),
    prediction.delivered &&
      `The hardware is expected to deliver ${assignments(prediction.delivered, state.parameters, 4)}.`,
    ...Object.entries(prediction.unknowns ?? {}).map(
      ([name, { mean, low, high, determined }]) =>
        `${name} is ${determined ? "" : "not yet determined: "}about ${brief(mean, 3)} (90%: ${brief(low, 3)} to ${brief(high, 3)}).`,
    ),
    ...(prediction.corrections ?? []),
    prediction.recommendation && `Believed best so far: ${assignments(prediction.recommendation, state.parameters)}.`,
    prediction.nearest?.length > 0 &&
      `Nearest in the record, for ${about.name}: ${prediction.nearest.map(near).join("; ")}.`,
    prediction.policy && `The policy ${prediction.policy.slice(0, 12)} steers this episode.`,
  ].filter(Boolean);
}

export const waveformCharts = (waveforms) =>
  Object.entries(waveforms ?? {}).map(([name, points]) => {
    // A waveform holds its first and last values.
    const times = Object.values(waveforms).flatMap((own) => own.map(([time]) => time));
    const [first, last] = [Math.min(0, ...times), Math.max(...times)];
    const all = [[first, points[0][1]], ...points, [last + (0.15 * (last - first) || 1), points.at(-1)[1]]];
    const series = [{ style: "line", name, x: all.map(([time]) => time), y: all.map(([, value]) => value) }];
    return { title: "", x: { title: "time (s)" }, y: { title: name }, series, rules: [] };
  });
