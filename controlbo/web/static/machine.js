// Moves the machine without firing, or records where someone has put it.
import { act, confirm } from "./actions.js";
import { arrange, field, h, inputFor } from "./dom.js";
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

const startOf = (state) => Object.fromEntries(state.parameters.map(({ name, start }) => [name, start]));
const BY_HAND = "Move the machine by hand, and then give its values.";

export function goBack(state) {
  const expected = state.way_back?.parameters;
  if (!expected || !mayDrive(state)) return moveElsewhere(state);
  return move(state, "the last safe setting", expected, { which: "safe", expected });
}

export function goToStart(state) {
  const expected = startOf(state);
  if (!mayDrive(state)) return sayWhereItIs(state, expected, BY_HAND);
  return move(state, "the start", expected, { which: "start", expected });
}

export async function goToBest(state) {
  const context = state.usual_context;
  const given = Object.entries(context).map(([name, value]) => ["context", `\`${name}\`=${value}`]);
  const found = await act(`best?${new URLSearchParams(given)}`);
  if (!found) return;
  const { parameters: expected, prediction } = await found.json();
  await move(state, "the best", expected, { which: "best", context, expected }, { why: prediction.note });
}

/** Asks for a whole setting, and gives it to `attempt` as it was typed. The fields begin at `setting`. */
function askSetting(state, setting, [title, why, remark, verb], attempt) {
  const inputs = state.parameters.map((one) => [one, inputFor(one, valueOf(setting, one.name))]);
  const fields = inputs.map(([one, input]) => field(heading(one), Object.assign(input, { required: true })));
  const parameters = () => Object.fromEntries(inputs.map(([{ name }, input]) => [name, input.value.trim()]));
  const said = [why && h("p", why), h("div.row", fields), h("p", remark)];
  return confirm(title, said, verb, { attempt: (place) => attempt(parameters(), place) });
}

/** Gives whether the position was recorded. */
export function sayWhereItIs(state, setting = state.previous, why = "") {
  const remark = "This moves nothing. The next step counts from these values, so read them off the machine.";
  return askSetting(state, setting, ["Where is the machine now?", why, remark, "It is there"], (parameters, place) =>
    act("moved", { parameters }, { place, done: "The position is recorded." }),
  );
}

export function newStart(state) {
  const remark = "This edits the campaign file, and moves nothing. Give a setting that you know to be safe.";
  return askSetting(state, startOf(state), ["A new start setting", "", remark, "Save"], (parameters, place) =>
    act("start", { parameters }, { place, done: "The start is saved." }),
  );
}

/** Without the right to drive, a person moves it, and says so. */
export async function moveElsewhere(state) {
  const usual = state.way_back?.parameters ?? state.previous;
  if (!mayDrive(state)) return sayWhereItIs(state, usual, BY_HAND);
  let target;
  const words = ["Move the machine where?", "", "Each step passes the gate.", "Go on"];
  if (await askSetting(state, usual, words, (parameters) => (target = parameters)))
    await move(state, "this setting", target, { which: target });
}

/** The contexts that a person must give, each as it was in the latest shot until they change it. */
export function contextFields() {
  const [element, inputs] = [h("div.row"), new Map()];
  return {
    element,
    values: () =>
      Object.fromEntries([...element.children].map((label) => [label.dataset.name, label.lastChild.value.trim()])),
    update(state) {
      const last = valueOf(state.status.datasets, state.status.name) && state.usual_context; // a guess is not filled in
      const fields = state.context
        .filter(({ since }) => !since)
        .map((declared) => {
          const key = JSON.stringify(declared);
          if (!inputs.has(key)) inputs.set(key, field(heading(declared), inputFor(declared)));
          const label = inputs.get(key);
          label.dataset.name = declared.name;
          label.oninput = () => (label.dataset.touched = true);
          if (!label.dataset.touched && !label.contains(document.activeElement))
            label.lastChild.value = valueOf(last, declared.name) ?? "";
          return label;
        });
      arrange(element, fields);
    },
  };
}
