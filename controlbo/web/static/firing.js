// The orders for a proposal of the server's run. Each names its trial, so none can reach one that was not seen.
import { act, confirm } from "./actions.js";
import { query } from "./api.js";
import { button, choice, field, fill, h, numberInput, table } from "./dom.js";
import { assignments, change, exact, named, valueOf, withUnit } from "./format.js";
import { order } from "./orders.js";
import { alerts, prose } from "./remedies.js";

/** A model is never certain, and the gate works with risks far below 1%. */
const riskOf = (risk) => (risk > 0.999 ? ">99.9%" : risk < 0.001 ? "<0.1%" : `${(100 * risk).toFixed(1)}%`);

function verdictOf({ passed, overridable, risk, reasons }) {
  const title = passed ? "✓ The gate passes this shot." : "⚠ The gate refuses this shot:";
  return h(
    `div.stack.alert${passed ? ".done" : ".danger"}`,
    h("strong", title),
    h(
      "ul",
      reasons.map(({ text }) => h("li", prose(text))),
    ),
    risk !== null && h("p", "Probability of breaking a critical constraint: ", h("strong", riskOf(risk))),
    !passed && !overridable && h("p", "That cannot be overridden."),
  );
}

/** `shown` gives what is on the screen: the state, the edits, a promise of the setting that they make, and the warnings. */
export function firingOrders(trial, shown, onEnded) {
  const place = h("div.stack");

  async function fire(several) {
    const { state, changes, setting, warnings } = shown();
    fill(place, h("p.quiet", "Asking the gate…"));
    const answer = await act(`trials/${trial.id}/verdict?${query({ parameters: JSON.stringify(changes) })}`, null, {
      place,
      warnings: false,
    });
    if (!answer) return;
    const verdict = await answer.json();
    const values = await setting;
    const override = h("input", { type: "checkbox" });
    const line = ([name, value]) =>
      h(
        "tr",
        h("th", name),
        h("td.number", h("strong", withUnit(exact(value), named(state.parameters, name)))),
        h("td", change(value, valueOf(state.previous, name)), Object.hasOwn(changes, name) && " (edited)"),
      );
    const count = Object.assign(numberInput(state.run.paused || 10), { required: true, pattern: "[1-9][0-9]{0,5}" });
    const said = [
      table(null, Object.entries(values).map(line)),
      h("p.quiet", assignments(trial.context, state.context)),
      verdictOf(verdict),
      alerts(warnings),
      several && [
        field("Shots in all, with this one", count),
        h("p", "The later ones are fired without a confirmation, until a pause, a stop or a notable risk."),
      ],
      verdict.overridable && choice("I take this risk, for this shot alone. That is recorded.", override),
    ];
    const title = `Fire trial ${trial.id}${Object.keys(changes).length ? ", as edited" : ""}${several ? ", and go on" : ""}?`;
    const verb = verdict.overridable ? "Override and fire" : several ? "Run" : "Fire";
    const allowed = () => verdict.passed || override.checked;
    if (await confirm(title, said, verb, { style: ".fire", allowed })) {
      onEnded();
      const body = { parameters: changes, shots: several ? Number(count.value) : 1 };
      if (!verdict.passed) body.override = verdict;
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
