// A violation as it stands now, with the buttons for what it still needs.
import { act, confirm } from "./actions.js";
import { alerts, button, fill, h } from "./dom.js";
import { mayDrive, mayMove, move, sayWhereItIs } from "./machine.js";

export function violationNotices({ status }) {
  if (!status) return [];
  const { unacknowledged, not_back_from: from, violations } = status;
  const which = violations.includes(from) ? "broke a critical constraint" : "is not known to have been safe";
  return [
    unacknowledged.length > 0 && `VIOLATION in trial ${unacknowledged.join(", ")}, not yet acknowledged.`,
    from && `The machine is NOT back at a safe setting after trial ${from}, which ${which}.`,
  ].filter(Boolean);
}

export function violationPanel(element) {
  let state;
  const notices = h("div.stack", { role: "alert" });
  const acknowledging = button("Acknowledge…", acknowledge, ".primary");
  const back = button("Go back to the last safe setting…", goBack, ".fire");
  const byHand = button("It was put back by hand…", () => sayWhereItIs(state, state.way_back.parameters));
  element.append(notices, h("div.row.writes", back, byHand, acknowledging));

  function acknowledge() {
    const trials = state.status.unacknowledged;
    const said = h("p", "Do so once you have checked the machine. A run may then fire again.");
    const attempt = (place) => act("acknowledge", { trials }, { place, done: "The violation is acknowledged." });
    return confirm(`Acknowledge the violation in trial ${trials.join(", ")}?`, said, "Acknowledge", { attempt });
  }

  function goBack() {
    const expected = state.way_back.parameters;
    return move(state, "the last safe setting", expected, { which: "safe", expected });
  }

  return (now) => {
    state = now;
    const said = violationNotices(state);
    element.hidden = !said.length;
    if (element.hidden) return;
    fill(notices, alerts(said, ".danger"), state.way_back?.why && h("p", state.way_back.why));
    acknowledging.hidden = !state.status.unacknowledged.length;
    back.hidden = !(mayDrive(state) && state.way_back?.parameters);
    back.disabled = !mayMove(state);
    byHand.hidden = !state.way_back;
  };
}
