// The form that says what became of a shot: its result, its data file, or that it failed.
import { act, confirm, meantAsTyped } from "./actions.js";
import { query } from "./api.js";
import { button, choice, field, filePicker, form, h, numberInput, timeInput, timeOf, typed } from "./dom.js";
import { assignments, heading } from "./format.js";
import { recordFile } from "./shot_file.js";

/** `changes` gives what is edited in the setting. `onEnded` is called once this form has ended the trial. */
export function resultForm(trial, state, changes, onEnded, ...moreButtons) {
  const told = state.outcomes.filter((outcome) => !outcome.formula);
  const needed = (outcome) => trial.required.includes(outcome.name) || trial.wanted.includes(outcome.name);
  const outcomes = told.map((outcome) => [outcome.name, numberInput()]);
  const inputs = [...state.parameters, ...state.context];
  const measured = inputs.map(({ name }) => [name, numberInput()]);
  const labels = { note: h("input"), key: h("input"), shot: numberInput() };
  const partial = h("input", { type: "checkbox" });
  const stopped = h("input", { type: "checkbox" });
  const when = timeInput();
  const reason = h("input", { required: true });
  const outcomeFields = (wanted) =>
    told.map((outcome, i) => needed(outcome) === wanted && field(heading(outcome), outcomes[i][1]));
  const [asProposed, asChanged] = [0, 1].map(() => h("input", { type: "radio", name: "fired" }));
  const which = h(
    "fieldset.alert",
    h("p", "You changed the setting above. Which was fired?"),
    choice("The proposal", asProposed),
    choice("My changed setting", asChanged),
  );
  const place = h("div.stack");
  const picker = filePicker(upload);
  const resultInputs = [
    ...told.map((one, i) => [`outcome ${heading(one)}`, outcomes[i][1]]),
    ...inputs.map((one, i) => [`measured ${heading(one)}`, measured[i][1]]),
    ...Object.entries({ ...labels, when, partial, stopped, reason }),
  ];
  const isFilled = (input) => (input.type === "checkbox" ? input.checked : input.value);

  /** What was typed of the shot, as text. The server reads it. */
  function shot() {
    return {
      outcomes: typed(outcomes),
      measured: typed(measured),
      fired: asChanged.checked ? changes() : {},
      when: timeOf(when),
      ...typed(Object.entries(labels)),
    };
  }

  const result = () => ({ ...shot(), partial: partial.checked, stopped: stopped.checked });

  async function end(verb, content, done, where = place) {
    const path = `trials/${trial.id}/${verb}?${query({ identity: trial.identity })}`;
    const response = await act(path, content, { done: `Trial ${trial.id} ${done}.`, place: where });
    if (response) onEnded();
    return response;
  }

  async function tell() {
    const told = result();
    const readbacks = Object.entries(told.measured).map(([name, text]) => [`${name}.measured`, text]);
    const values = { ...told.fired, ...told.outcomes, ...Object.fromEntries(readbacks) };
    if (await meantAsTyped(values, trial.id)) await end("tell", told, "is recorded");
  }

  async function upload(file) {
    if (file && asProposed.reportValidity() && (await recordFile(file, trial, state, { told: result() }))) onEnded();
  }

  function fail() {
    if (!asProposed.reportValidity()) return;
    const given = shot();
    const line = (title, values) => Object.keys(values).length > 0 && h("p", `${title}: ${assignments(values, [])}.`);
    reason.value ||= labels.note.value;
    const said = [
      h("p", "The shot ran and gave no result. The model learns to avoid such settings."),
      line("It was fired with your change", given.fired),
      line("Its readings are kept", given.outcomes),
      line("Its measured values are kept", given.measured),
      field("What went wrong", reason),
    ];

    function attempt(where) {
      const note = given.note === reason.value.trim() ? null : given.note;
      return end("fail", { ...given, note, reason: reason.value }, "is recorded as failed", where);
    }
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
        field("The machine's shot number", labels.shot),
        field("Key", labels.key),
        field("When it was fired, if not just now", when),
        choice("A goal will follow later", partial),
        choice("It was stopped early", stopped),
      ),
    ),
  );
  const element = form(
    tell,
    h("h3", "Result"),
    h("div.row", outcomeFields(true), field("Note", labels.note, ".grow")),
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

  return {
    element,
    inputs: [...resultInputs, ...Object.entries({ asProposed, asChanged })],
    upload,
    end,
    isDirty: () => resultInputs.some(([, input]) => isFilled(input)),
    /** Opens More if something there is filled in, or has to be. */
    unfold() {
      more.open =
        "observed" in trial.prediction || resultInputs.some(([, input]) => isFilled(input) && more.contains(input));
    },
    update() {
      which.hidden = !Object.keys(changes()).length;
      asProposed.required = !which.hidden;
      if (which.hidden) asProposed.checked = asChanged.checked = false;
    },
  };
}
