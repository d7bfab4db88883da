// The form that says what became of a shot: its result, its data file, or that it failed.
import { act, confirm } from "./actions.js";
import { query } from "./api.js";
import { button, choice, field, fill, form, h, numberInput, timeInput, timeOf } from "./dom.js";
import { assignments, counted, heading } from "./format.js";

export const typed = (pairs) =>
  Object.fromEntries(pairs.map(([name, input]) => [name, input.value.trim()]).filter(([, text]) => text));

/** Reads typed outcomes, of which those such as >4 are lower bounds. */
export function outcomesOf(pairs) {
  const values = Object.entries(typed(pairs));
  const bound = /^(>=?|≥)\s*/;
  return {
    outcomes: Object.fromEntries(values.map(([name, text]) => [name, text.replace(bound, "")])),
    at_least: values.filter(([, text]) => bound.test(text)).map(([name]) => name),
  };
}

/** `changes` gives what is edited in the setting. `onEnded` is called once this form has ended the trial. */
export function resultForm(trial, state, changes, onEnded, ...moreButtons) {
  const told = state.outcomes.filter((outcome) => !outcome.formula);
  const needed = (outcome) => trial.required.includes(outcome.name) || trial.wanted.includes(outcome.name);
  const outcomes = told.map((outcome) => [outcome.name, numberInput()]);
  const inputs = [...state.parameters, ...state.context];
  const measured = inputs.map(({ name }) => [name, numberInput()]);
  const [note, key, shot, partial] = [h("input"), h("input"), numberInput(), h("input", { type: "checkbox" })];
  const when = timeInput();
  const outcomeFields = (wanted) =>
    told.map((outcome, i) => needed(outcome) === wanted && field(heading(outcome), outcomes[i][1]));
  const [asProposed, asChanged] = [0, 1].map(() => h("input", { type: "radio", name: "fired" }));
  const which = h(
    "fieldset.alert",
    h("p", "You changed the setting above. Which was fired?"),
    choice("The proposal", asProposed),
    choice("My changed setting", asChanged),
  );
  const [place, picker] = [
    h("div.stack"),
    h("input", { type: "file", hidden: true, onchange: () => upload(picker.files[0]) }),
  ];

  // A draft outlasts a reload, and a browser that was closed.
  const texts = [...outcomes, ...measured].map(([, input]) => input).concat(note, key, shot, when);
  const draftKey = JSON.stringify([
    "draft",
    state.status.name,
    trial.id,
    trial.parameters,
    told.concat(inputs).map(({ name }) => name),
  ]);
  JSON.parse(localStorage.getItem(draftKey) ?? "[]").forEach((value, i) => (texts[i].value = value));

  function body() {
    return {
      ...outcomesOf(outcomes),
      when: timeOf(when),
      measured: typed(measured),
      fired: asChanged.checked ? changes() : {},
      partial: partial.checked,
      ...typed([
        ["note", note],
        ["key", key],
        ["shot", shot],
      ]),
    };
  }

  async function end(verb, content, done, where = place) {
    const response = await act(`trials/${trial.id}/${verb}`, content, {
      done: `Trial ${trial.id} ${done}.`,
      place: where,
    });
    if (response) {
      localStorage.removeItem(draftKey);
      onEnded();
    }
    return response;
  }

  async function upload(file) {
    if (file && asProposed.reportValidity()) {
      const { outcomes: own } = body();
      const said = [
        h("p", `${file.name}, ${counted(file.size, "byte")}, gives the result and the traces.`),
        Object.keys(own).length > 0 && h("p", `What you typed wins over the file: ${assignments(own, told)}.`),
      ];
      const attempt = (where) => end(`upload?${query({ told: JSON.stringify(body()) })}`, file, "is recorded", where);
      await confirm(`Record this file as trial ${trial.id}?`, said, "Record", { attempt });
    }
    picker.value = "";
  }

  function fail() {
    const reason = h("input", { required: true, value: note.value });
    const said = [
      h("p", "The shot ran and gave no result. The model learns to avoid such settings."),
      !which.hidden &&
        h("p.alert", "The failure is recorded at the proposal, without your changes. History can correct that."),
      field("What went wrong", reason),
    ];
    const attempt = (where) => end("fail", { reason: reason.value }, "is recorded as failed", where);
    return confirm(`Did trial ${trial.id} fail?`, said, "Record the failure", { attempt });
  }

  const more = h(
    "details",
    h("summary", "More: other readings, measured inputs, labels, the time"),
    h(
      "div.stack",
      h(
        "div.row",
        outcomeFields(false),
        inputs.map((one, i) => field(`${heading(one)}, measured`, measured[i][1])),
      ),
      h(
        "div.row",
        field("The machine's shot number", shot),
        field("Key", key),
        field("When it was fired, if not just now", when),
        choice("A goal will follow later", partial),
      ),
    ),
  );
  more.open = "observed" in trial.prediction || texts.some((input) => input.value && more.contains(input));
  const element = form(
    () => end("tell", body(), "is recorded"),
    h("h3", "Result"),
    h("div.row", outcomeFields(true), field("Note", note, ".grow")),
    which,
    place,
    h(
      "div.row",
      h("button.primary", "Record the result"),
      button("From a file…", () => picker.click()),
      button("It failed…", fail),
      moreButtons,
      picker,
    ),
    h("p.quiet.small", "Type >4 for a lower bound. You can also drop the shot's data file on this card."),
    more,
  );
  element.classList.add("writes");
  element.oninput = () => localStorage.setItem(draftKey, JSON.stringify(texts.map((input) => input.value)));

  function update() {
    which.hidden = !Object.keys(changes()).length;
    asProposed.required = !which.hidden;
    if (which.hidden) asProposed.checked = asChanged.checked = false;
  }
  update();
  return {
    element,
    update,
    upload,
    end,
    isDirty: () => texts.some((input) => input.value),
    forget: () => localStorage.removeItem(draftKey),
  };
}
