// Corrects a shot, or all that a filter matches.
import { act, confirm, meantAsTyped } from "./actions.js";
import { choice, field, h, numberInput } from "./dom.js";
import { exact, heading } from "./format.js";

const [NOTE, EXCLUDED, AT_LEAST] = ["shot.note", "shot.excluded", ".at_least"];
const LABELS = { "shot.machine": "The machine's shot number", "shot.key": "Key" };

/** `shot` is a row of the history. With `where`, it has only its dataset. */
export function correct(shot, state, where) {
  const finished = !["proposed", "running"].includes(shot.state);
  const shown = (name) => `${shot[name + AT_LEAST] ? ">" : ""}${exact(shot[name])}`;
  const inputs = [...state.parameters, ...state.context];
  const entry = (column, title) => ({ column, title, input: numberInput(shown(column)) });
  const values = [...inputs, ...state.outcomes]
    .filter((one) => !one.formula)
    .map((one) => entry(one.name, heading(one)));
  const measured = inputs.map((one) => entry(`${one.name}.measured`, `${heading(one)}, measured`));
  const labels = where ? [] : Object.entries(LABELS).map((label) => entry(...label));
  const fields = (entries) =>
    h(
      "div.row",
      entries.map(({ title, input }) => field(title, input)),
    );
  const [note, reason, excluded] = [
    h("input", { value: shot[NOTE] ?? "" }),
    h("input"),
    h("input", { type: "checkbox", checked: Boolean(shot[EXCLUDED]) }),
  ];
  const noted = note.value;
  const content = [
    field("Note", note),
    finished && [
      fields(values),
      h("details", h("summary", "Measured values and labels"), fields([...measured, ...labels])),
      choice(`Hide ${where ? "them" : "this shot"} from the models`, excluded),
      field("The reason for a correction. The old values stay on record", reason),
    ],
  ];

  // Only what was changed here is sent, so that another operator's correction of something else stands.
  const changed = (entries, name = (column) => column) =>
    Object.fromEntries(
      entries
        .filter(({ column, input }) => input.value.trim() !== shown(column))
        .map(({ column, input }) => [name(column), input.value.trim()]),
    );

  async function attempt(place) {
    const typed = changed([...values, ...measured, ...labels]);
    const marks = {
      ...(note.value !== noted && { note: note.value }),
      ...(excluded.checked !== Boolean(shot[EXCLUDED]) && { exclude: excluded.checked }),
    };
    if (!Object.keys({ ...typed, ...marks }).length) return true;
    const amendment = {
      ...(where ? { where } : { shot: shot.shot }),
      dataset: shot.dataset,
      values: changed([...values, ...labels]),
      measured: changed(measured, (column) => column.replace(/\.measured$/, "")),
      reason: reason.value,
      ...marks,
    };
    const done = where ? "The shots are amended." : `Shot ${shot.shot} is amended.`;
    const meant = await meantAsTyped(typed, shot.shot, shot.dataset);
    return meant && place.isConnected && act("amend", amendment, { place, done }); // it may have been cancelled since
  }
  const title = where ? `All of ${shot.dataset} where ${where}` : `Shot ${shot.shot} of ${shot.dataset}`;
  return confirm(title, content, "Save", { attempt });
}
