// Records a shot that nobody asked for.
import { act, confirm } from "./actions.js";
import { field, h, inputFor, numberInput, timeInput, timeOf } from "./dom.js";
import { heading } from "./format.js";
import { outcomesOf, typed } from "./result.js";

export function addShot(state) {
  const inputs = [...state.parameters, ...state.context].map((one) => [one, inputFor(one)]);
  const outcomes = state.outcomes.filter((one) => !one.formula).map((one) => [one, numberInput()]);
  const [when, note, key] = [timeInput(), h("input"), h("input")];
  const fields = (pairs) =>
    h(
      "div.row",
      pairs.map(([one, input]) => field(heading(one), input)),
    );
  const byName = (pairs) => pairs.map(([{ name }, input]) => [name, input]);
  const said = [
    fields(inputs),
    fields(outcomes),
    h("div.row", field("When it was fired", when), field("Key", key), field("Note", note, ".grow")),
    h("p", "Without a time, it counts as fired just now, and the machine is taken to be at its setting."),
  ];
  function attempt(place) {
    const { outcomes: results, at_least } = outcomesOf(byName(outcomes));
    const labels = typed(Object.entries({ note, key }));
    const body = { values: { ...typed(byName(inputs)), ...results }, at_least, when: timeOf(when), ...labels };
    return act("add", body, { place, done: "The shot is recorded." });
  }
  return confirm("Add a shot", said, "Add", { attempt });
}
