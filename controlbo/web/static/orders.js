// Sends orders to the server's run, and says so when one is not confirmed.
import { announce, announceWarnings } from "./actions.js";
import { Refusal, request } from "./api.js";

const OVERDUE = 1500; // ms
const MAY_GO_ON =
  "Shots may still be fired, and a move may go on. Press it again, or stop the machine by its own controls.";
const MAY_HAPPEN = "It may or may not be carried out.";

const watchers = new Set(); // of the orders that are not confirmed yet
const notices = new Map(); // by order: what is said of its latest attempt

/** Takes each new state of the run, which may confirm an order before its answer comes. */
export function observeRun(run) {
  for (const watcher of watchers) watcher(run);
}

/**
 * Ends once the order is confirmed, refused or overdue, so that its button can be pressed again. An overdue one is still sent.
 * `taken(run)` tells whether a state of the run shows that it arrived. An order that `halts` ends the firing.
 * A refusal that `lapses` is taken off the screen once the run shows what the order asked for.
 */
export function order(name, path, body, { taken = () => false, halts = false, lapses = false, done, onDone } = {}) {
  const risk = halts ? MAY_GO_ON : MAY_HAPPEN;
  function say(text, untilNews = false) {
    notices.get(name)?.remove();
    notices.set(name, text && announce(text, ".danger", untilNews));
  }
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      say(`${name} is NOT confirmed: the server has not answered. ${risk}`);
      resolve();
    }, OVERDUE);
    function endWaiting() {
      clearTimeout(timer);
      watchers.delete(watcher);
      say(null);
    }
    function watcher(run) {
      if (!taken(run)) return;
      endWaiting();
      resolve();
    }
    function onAnswer(response) {
      endWaiting();
      announceWarnings(response);
      if (done) announce(`✓ ${done}`);
      onDone?.();
    }
    function onFailure(error) {
      endWaiting();
      if (!(error instanceof Refusal)) throw error;
      if (lapses || error.unanswered) watchers.add(watcher);
      if (!error.unanswered)
        return say(halts ? `${name} was NOT carried out. ${error.message}` : error.message, !halts);
      say(`${name} is NOT confirmed: the server did not answer. ${risk}`);
    }
    watchers.add(watcher);
    request(path, body, { urgent: true }).then(onAnswer, onFailure).then(resolve, reject);
  });
}

export const startRun = () =>
  order("Start", "run/start", {}, { lapses: true, taken: (run) => run.phase !== "stopped" });
export const pauseRun = () => order("Pause", "run/pause", {}, { halts: true });

/** Whether Stop has nothing left to do. A way back that follows a stop can still be ended by another. */
export const isStopped = (run) =>
  run.phase === "moving" ? run.halting : run.stopping || (run.phase === "stopped" && !run.held);
export const stopRun = () => order("Stop", "run/stop", {}, { halts: true, taken: isStopped });
