// Run control, on every page but the wall.
import { act, confirm } from "./actions.js";
import { alerts, button, fill, h } from "./dom.js";
import { assignments, counted } from "./format.js";
import { observeRun, order, pauseRun, startRun, stopRun } from "./orders.js";

export function phaseOf({ phase, trial, left, paused, stopping }) {
  if (phase === "moving") return "↔ Moving the machine";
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

export function runControl(element) {
  let state;
  const [phase, machine, notices] = [h("strong", { role: "status" }), h("span.quiet.small.grow"), h("div.stack")];
  const [start, pause, stop] = [
    button("Start", startRun, ".primary.drives"),
    button("Pause", pauseRun),
    button("Stop", stopRun),
  ];
  const moves = {
    start: button("Go to the start…", () => move("start"), ".drives"),
    best: button("Go to the best…", () => move("best"), ".drives"),
  };
  element.append(
    h("div.row.middle", phase, machine, h("div.row.writes", start, pause, stop, moves.start, moves.best)),
    notices,
  );

  async function move(which) {
    const context = which === "best" ? state.usual_context : {};
    let setting = Object.fromEntries(state.parameters.map(({ name, start }) => [name, start]));
    if (which === "best") {
      const given = new URLSearchParams(
        Object.entries(context).map(([name, value]) => ["context", `\`${name}\`=${value}`]),
      );
      const found = await act(`best?${given}`);
      if (!found) return;
      setting = (await found.json()).parameters;
    }
    const said = [
      h("p", h("strong", assignments(setting, state.parameters))),
      h("p", "Nothing is fired. A proposal that waits is replaced by a new one."),
    ];
    if (await confirm(`Put the machine at the ${which}?`, said, "Move", { style: ".fire" })) {
      const taken = (run) => run.phase === "moving";
      const done = `The machine is at the ${which}.`;
      await order(`The move to the ${which}`, "apply", { which, context, expected: setting }, { taken, done });
    }
  }

  return (now) => {
    state = now;
    const { run, status } = state;
    element.hidden = !run;
    if (!run) return;
    observeRun(run);
    fill(phase, phaseOf(run));
    fill(
      machine,
      state.asks &&
        status.machine &&
        `The machine ${status.machine.certain ? "is" : "may be"} at ${status.machine.at}.`,
    );
    fill(
      notices,
      alerts(run.error ? [run.error] : [], ".danger"),
      run.phase !== "waiting" && alerts(run.warnings.slice(-3)),
    );
    start.hidden = run.phase !== "stopped";
    pause.disabled = !run.left;
    stop.disabled = ["stopped", "moving"].includes(run.phase) || run.stopping;
    moves.start.hidden = state.parameters[0]?.start === undefined;
    moves.best.hidden = !state.asks;
    moves.start.disabled = moves.best.disabled = !["stopped", "waiting"].includes(run.phase);
  };
}
