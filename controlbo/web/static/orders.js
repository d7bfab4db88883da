// Sends orders to the server's run, and says so when one is not confirmed.
import { announce, announceWarnings } from "./actions.js";
import { Refusal, request } from "./api.js";

const OVERDUE = 1500; // ms
const MAY_GO_ON = "Shots may still be fired. Press it again, or stop the machine by its own controls.";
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
 */
export function order(name, path, body, { taken = () => false, halts = false, done } = {}) {
  const risk = halts ? MAY_GO_ON : MAY_HAPPEN;
  function say(text) {
    notices.get(name)?.remove();
    notices.set(name, text && announce(text, ".danger"));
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
    }
    function onFailure(error) {
      endWaiting();
      if (!(error instanceof Refusal)) throw error;
      if (!error.unanswered) return say(halts ? `${name} was NOT carried out. ${error.message}` : error.message);
      say(`${name} is NOT confirmed: the server did not answer. ${risk}`);
      watchers.add(watcher);
    }
    watchers.add(watcher);
    request(path, body, { urgent: true }).then(onAnswer, onFailure).then(resolve, reject);
  });
}

export const startRun = () => order("Start", "run/start", {}, { taken: (run) => run.phase !== "stopped" });
export const pauseRun = () => order("Pause", "run/pause", {}, { halts: true });
export const stopRun = () =>
  order("Stop", "run/stop", {}, { halts: true, taken: (run) => run.stopping || run.phase === "stopped" });
