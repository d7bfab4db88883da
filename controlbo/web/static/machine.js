// Moves the machine without firing, or records where someone has put it.
import { act, confirm } from "./actions.js";
import { field, h, inputFor } from "./dom.js";
import { assignments, heading, valueOf } from "./format.js";
import { order } from "./orders.js";

export const mayDrive = (state) => Boolean(state.run) && document.body.classList.contains("driver");
export const mayMove = ({ run }) => ["stopped", "waiting"].includes(run?.phase) && !run.stopping;

export const whereItIs = ({ status }) =>
  status?.machine && `The machine ${status.machine.certain ? "is" : "may be"} at ${status.machine.at}.`;

/** Asks, and then orders the `apply` in `body`. `setting` is where that leads, and `place` is its name. */
export async function move(state, place, setting, body, { why, onDone } = {}) {
  const said = [
    why && h("p", why),
    h("p", h("strong", assignments(setting, state.parameters))),
    h("p", "Nothing is fired. A proposal that waits is replaced by a new one. Stop ends the move at its step."),
  ];
  if (await confirm(`Put the machine at ${place}?`, said, "Move", { style: ".fire" })) {
    const taken = (run) => run.phase === "moving";
    await order(`The move to ${place}`, "apply", body, { taken, done: `The machine is at ${place}.`, onDone });
  }
}

/** Asks where the machine is now, and gives whether that was recorded. The fields begin at `setting`. */
export function sayWhereItIs(state, setting = state.previous, why = "") {
  const inputs = state.parameters.map((one) => [one, inputFor(one, valueOf(setting, one.name))]);
  const said = [
    why && h("p", why),
    h(
      "div.row",
      inputs.map(([one, input]) => field(heading(one), Object.assign(input, { required: true }))),
    ),
    h("p", "This moves nothing. The next step counts from these values, so read them off the machine."),
  ];
  const parameters = () => Object.fromEntries(inputs.map(([{ name }, input]) => [name, input.value.trim()]));
  const attempt = (place) => act("moved", { parameters: parameters() }, { place, done: "The position is recorded." });
  return confirm("Where is the machine now?", said, "It is there", { attempt });
}
