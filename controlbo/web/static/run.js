// Run control.
import { button, fill, h } from "./dom.js";
import { counted } from "./format.js";
import { goBack, goToBest, goToStart, mayMove, whereItIs } from "./machine.js";
import { isStopped, observeRun, pauseRun, startRun, stopRun } from "./orders.js";
import { alerts } from "./remedies.js";

export function phaseOf({ phase, trial, left, paused, stopping, halting, held }) {
  if (phase === "moving") return halting ? "■ Stopping after this step" : "↔ Moving the machine";
  if (held) return "❚❚ The run waits until the violation has been dealt with";
  if (stopping) return phase === "firing" ? "■ Stopping after this shot" : "■ Stopping";
  const more = left
    ? `, with ${counted(left, "shot")} to follow`
    : paused
      ? `. Paused, with ${counted(paused, "shot")} left`
      : "";
  const now = {
    stopped: "■ The run is stopped",
    starting: "… Starting the run",
    proposing: "… Working out the next shot",
    waiting: `❚❚ Trial ${trial} waits for an operator`,
    firing: "▶ Firing",
  };
  return now[phase] + more;
}

/** Stop has a `corner` of its own, so that it never moves. */
export function runControl(element, corner) {
  let state;
  const [phase, machine, notices] = [h("strong", { role: "status" }), h("span.quiet.small.grow"), h("div.stack")];
  const [start, pause, stop] = [
    button("Start", startRun, ".primary.drives"),
    button("Pause", pauseRun),
    button("Stop", stopRun),
  ];
  const moves = {
    start: button("Go to the start…", () => goToStart(state), ".drives"),
    best: button("Go to the best…", () => goToBest(state), ".drives"),
    safe: button("Go to the last safe setting…", () => goBack(state), ".drives"),
  };
  element.append(h("div.row.middle", phase, machine, h("div.row.writes", start, pause, Object.values(moves))), notices);
  corner.append(stop);

  return (now) => {
    state = now;
    const { run } = state;
    element.hidden = corner.hidden = !run;
    if (!run) return;
    observeRun(run);
    fill(phase, phaseOf(run));
    fill(machine, state.asks && whereItIs(state));
    fill(
      notices,
      alerts(run.error ? [`When the last run or move ended: ${run.error}`] : [], ".danger"),
      alerts(run.warnings.slice(-3)),
    );
    start.hidden = run.phase !== "stopped";
    pause.disabled = !run.left;
    stop.disabled = isStopped(run);
    moves.start.hidden = !state.parameters?.some(({ start }) => start !== undefined);
    moves.best.hidden = !state.asks;
    moves.safe.hidden = !state.way_back?.parameters;
    for (const one of Object.values(moves)) one.disabled = !mayMove(state);
  };
}
