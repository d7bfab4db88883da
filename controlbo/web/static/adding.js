// Records a shot that nobody asked for.
import { act, confirm, meantAsTyped } from "./actions.js";
import { button, choice, field, h, inputFor, numberInput, timeInput, timeOf, typed } from "./dom.js";
import { openDraft, ownShotKey } from "./drafts.js";
import { heading } from "./format.js";

export function addShot(state) {
  const inputs = [...state.parameters, ...state.context].map((one) => [one, inputFor(one)]);
  const outcomes = state.outcomes.filter((one) => !one.formula).map((one) => [one, numberInput()]);
  const values = [...inputs, ...outcomes];
  const labels = { shot: numberInput(), key: h("input"), note: h("input") };
  const [when, partial] = [timeInput(), h("input", { type: "checkbox" })];
  const draft = openDraft(ownShotKey(state), [
    ...values.map(([one, input]) => [`value ${heading(one)}`, input]),
    ...Object.entries({ ...labels, when, partial }),
  ]);
  const fields = (pairs) =>
    h(
      "div.row",
      pairs.map(([one, input]) => field(heading(one) + (one.when ? `, when ${one.when}` : ""), input)),
    );
  const earlier = h(
    "div.alert.row.middle",
    { hidden: draft.isEmpty() },
    h("span.grow", "This is what you typed earlier."),
    button("Discard it", discard),
  );
  const content = h(
    "div.stack",
    { oninput: draft.save },
    fields(inputs),
    fields(outcomes),
    h("div.row", field("When it was fired", when), field("The machine's shot number", labels.shot)),
    h("div.row", field("Key", labels.key), field("Note", labels.note, ".grow")),
    choice("A goal will follow later", partial),
    h("p", "Without a time, it counts as fired just now, and the machine is taken to be at its setting."),
    earlier,
  );

  function discard() {
    draft.clear();
    earlier.hidden = true;
  }

  async function attempt(place) {
    const given = typed(values.map(([{ name }, input]) => [name, input]));
    const body = { values: given, when: timeOf(when), partial: partial.checked, ...typed(Object.entries(labels)) };
    const response = (await meantAsTyped(given)) && (await act("add", body, { place, done: "The shot is recorded." }));
    if (response) draft.forget();
    return response;
  }
  return confirm("Add a shot", content, "Add", { attempt });
}
