// The orders for a proposal of the server's run. Each names its trial, so none can reach one that was not seen.
import { act, confirm } from "./actions.js";
import { alerts, button, field, h, numberInput, table } from "./dom.js";
import { assignments, change, exact, named, valueOf, withUnit } from "./format.js";
import { order } from "./orders.js";

/** `shown` gives the state, the edits and the warnings as they are on the screen. */
export function firingOrders(trial, shown, onEnded) {
  const place = h("div.stack");

  async function fire(several) {
    const { state, changes, warnings } = shown();
    const line = ([name, value]) =>
      h(
        "tr",
        h("th", name),
        h("td.number", h("strong", withUnit(exact(value), named(state.parameters, name)))),
        h("td", change(value, valueOf(state.previous, name)), Object.hasOwn(changes, name) && " (edited)"),
      );
    const count = Object.assign(numberInput(state.run.paused || 10), { required: true, pattern: "[1-9][0-9]{0,5}" });
    const said = [
      table(null, Object.entries({ ...trial.parameters, ...changes }).map(line)),
      h("p.quiet", assignments(trial.context, state.context)),
      alerts(warnings),
      several && [
        field("Shots in all, with this one", count),
        h("p", "The later ones are fired without a confirmation, until someone pauses or stops the run."),
      ],
    ];
    const title = `Fire trial ${trial.id}${Object.keys(changes).length ? ", as edited" : ""}${several ? ", and go on" : ""}?`;
    if (await confirm(title, said, several ? "Run" : "Fire", { style: ".fire" })) {
      onEnded();
      const body = { parameters: changes, shots: several ? Number(count.value) : 1 };
      const taken = (run) => run.phase === "firing";
      await order(`The order to fire trial ${trial.id}`, `trials/${trial.id}/fire`, body, { taken });
    }
  }

  const skip = async () =>
    (await act(`trials/${trial.id}/skip`, {}, { place, done: `Trial ${trial.id} is skipped.` })) && onEnded();
  const [one, several, skipping] = [
    button(`Fire trial ${trial.id}…`, () => fire(false), ".fire.drives"),
    button("Run several…", () => fire(true), ".drives"),
    button("Skip", skip),
  ];
  return {
    element: h("div.orders.stack.writes", place, h("div.row", one, several, skipping)),
    update(waiting, allowed) {
      one.disabled = several.disabled = !(waiting && allowed);
      skipping.disabled = !waiting;
    },
  };
}
