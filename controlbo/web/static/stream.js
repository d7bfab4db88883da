// Follows the server's events, and connects again whenever they stop. EventSource could not send the token.
import { get, request } from "./api.js";

const SILENCE = 10_000; // ms; the server sends something every 3 s
const RETRY = 1000; // ms

export async function follow({ onConnected, onState, onLost }) {
  for (;;) {
    // A browser has six connections to a server for all its tabs, so a hidden tab gives its own up.
    while (document.hidden)
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    const ending = new AbortController();
    document.addEventListener("visibilitychange", () => ending.abort(), { signal: ending.signal });
    let refusal;
    try {
      await listen(ending, onConnected, onState);
    } catch (error) {
      refusal = error;
    }
    ending.abort();
    onLost(refusal?.status === 401 ? refusal.message : null);
    if (refusal?.status === 401) return;
    if (!document.hidden) await new Promise((wake) => setTimeout(wake, RETRY));
  }
}

async function listen(ending, onConnected, onState) {
  let timer = setTimeout(() => ending.abort(), SILENCE);
  const reader = (await request("events", null, ending.signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  onConnected(await get("session"));
  for (let text = ""; ;) {
    const { value, done } = await reader.read();
    clearTimeout(timer);
    if (done) return;
    timer = setTimeout(() => ending.abort(), SILENCE);
    const events = (text + value).split("\n\n");
    text = events.pop();
    const data = events.flatMap((event) => event.split("\n")).findLast((line) => line.startsWith("data: "));
    try {
      if (data) onState(JSON.parse(data.slice("data: ".length)));
    } catch (fault) {
      reportError(fault);
      throw fault; // a page that cannot be drawn must not look live
    }
  }
}
