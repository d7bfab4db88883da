// A violation as it stands now, with the buttons for what it still needs.
import { act, confirm } from "./actions.js";
import { button, fill, h } from "./dom.js";
import { goBack, mayDrive, mayMove, sayWhereItIs } from "./machine.js";
import { alerts, prose } from "./remedies.js";

function violationNotices({ status }) {
  if (!status) return [];
  const { unacknowledged, not_back_from: from, violations } = status;
  const which = violations.includes(from) ? "broke a critical constraint" : "is not known to have been safe";
  return [
    unacknowledged.length > 0 && `VIOLATION in trial ${unacknowledged.join(", ")}, not yet acknowledged.`,
    from && `The machine is NOT back at a safe setting after trial ${from}, which ${which}.`,
  ].filter(Boolean);
}

export function acknowledge(state) {
  const trials = state.status.unacknowledged;
  const said = h("p", "Do so once you have checked the machine. A run may then fire again.");
  const attempt = (place) => act("acknowledge", { trials }, { place, done: "The violation is acknowledged." });
  return confirm(`Acknowledge the violation in trial ${trials.join(", ")}?`, said, "Acknowledge", { attempt });
}

export function violationPanel(element) {
  let state;
  const notices = h("div.stack", { role: "alert" });
  const acknowledging = button("Acknowledge…", () => acknowledge(state), ".primary");
  const back = button("Go back to the last safe setting…", () => goBack(state), ".fire");
  const byHand = button("It was put back by hand…", () => sayWhereItIs(state, state.way_back.parameters));
  element.append(notices, h("div.row.writes", back, byHand, acknowledging));

  return (now) => {
    state = now;
    const said = violationNotices(state);
    element.hidden = !said.length;
    if (element.hidden) return;
    const away = Boolean(state.status.not_back_from);
    fill(notices, alerts(said, ".danger"), away && state.way_back?.why && h("p", prose(state.way_back.why)));
    acknowledging.hidden = !state.status.unacknowledged.length;
    back.hidden = !(away && mayDrive(state) && state.way_back?.parameters);
    back.disabled = !mayMove(state);
    byHand.hidden = !away;
  };
}
