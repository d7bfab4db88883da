// Follows the server's state by short requests. No window holds a connection, and none depends on another.
import { request } from "./api.js";

const POLL_EVERY = 250; // ms
const RETRY = 1000; // ms
const SILENCE = 5000; // ms without an answer, after which the page says that it is disconnected

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

export async function follow({ onState, onLost }) {
  let seen = ""; // the version of the state on the screen
  for (;;) {
    if (document.hidden) {
      seen = "";
      onLost(null);
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
      continue;
    }
    try {
      const response = await request(`poll?seen=${seen}`, null, { urgent: true, signal: AbortSignal.timeout(SILENCE) });
      const { version, role, state } = await response.json();
      if (state) show(onState, state, role);
      seen = version;
      await sleep(POLL_EVERY);
    } catch (error) {
      seen = "";
      onLost(error.status === 401 ? error.message : null);
      if (error.status === 401) return;
      await sleep(RETRY);
    }
  }
}

function show(onState, state, role) {
  try {
    onState(state, role);
  } catch (fault) {
    reportError(fault);
    throw fault; // a page that cannot be drawn must not look live
  }
}
