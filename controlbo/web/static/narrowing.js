// Narrows a parameter's range, and offers to move the machine first where that is needed.
import { act, confirm } from "./actions.js";
import { field, h, numberInput } from "./dom.js";
import { exact, heading } from "./format.js";
import { mayDrive, move, sayWhereItIs } from "./machine.js";

const STRANDED = "No step within max_change would reach the new range from where the machine is.";

/** `present` gives the latest state. */
export async function narrow(declared, present) {
  const { name, low, high } = declared;
  const [from, to] = [numberInput(exact(low)), numberInput(exact(high))];
  const said = [
    h("div.row", field("Low", from), field("High", to)),
    h(
      "p",
      "This edits the campaign file, and counts from the next shot. Only an edit of the file itself can widen the range again.",
    ),
  ];
  const changed = (input, old) => (input.value === exact(old) ? null : input.value);
  function save(options) {
    const body = { parameter: name, low: changed(from, low), high: changed(to, high) };
    return act("narrow", body, { done: `The range of ${name} is saved.`, ...options });
  }
  let target; // where the machine must go first
  const handles = (refusal) => (target = refusal.facts.move_to);
  const attempt = async (place) => (await save({ place, handles })) || target;
  if (!(await confirm(`Narrow ${heading(declared)}`, said, "Narrow", { attempt })) || !target) return;

  const state = present();
  if (mayDrive(state)) {
    const why = `${STRANDED} The range is narrowed once it has arrived here.`;
    return move(state, "a setting in the new range", target, { which: target }, { why, onDone: save });
  }
  const why = `${STRANDED} Move it by hand, for example to these values. The range is then narrowed.`;
  if (await sayWhereItIs(state, target, why)) await save();
}
