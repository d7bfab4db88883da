// Keeps what an operator has typed in the browser, until it is recorded.

// A tab has its own copy, which other tabs cannot overwrite. The shared one outlasts a browser that was closed.
const STORES = [sessionStorage, localStorage];

const isTick = (input) => ["checkbox", "radio"].includes(input.type);
const contentOf = (input) => (isTick(input) ? input.checked : input.value);
const mayKeep = () => document.body.classList.contains("operator");
const stored = (key) => JSON.parse(sessionStorage.getItem(key) ?? localStorage.getItem(key));

function put(input, content) {
  input[isTick(input) ? "checked" : "value"] = content;
}

const trialPrefix = (state) => `draft of a trial ${state.first_trial} `;

/** The setting is part of the key, since a conversion of units changes it. */
export const trialKey = (trial, state) => trialPrefix(state) + JSON.stringify([trial.identity, trial.parameters]);
export const ownShotKey = (state) => `draft of an own shot ${state.identity}`;

/** Lists this campaign's trials that have a draft, as they were when it was typed. */
export function draftedTrials(state) {
  const keys = new Set(mayKeep() ? STORES.flatMap(Object.keys) : []);
  return [...keys].filter((key) => key.startsWith(trialPrefix(state))).map((key) => stored(key).trial);
}

/** Fills the inputs, which are pairs of a name and an element, from the draft under `key`. */
export function openDraft(key, inputs, trial) {
  const blank = new Map(inputs.map(([, input]) => [input, contentOf(input)]));
  const typed = () =>
    inputs
      .filter(([, input]) => contentOf(input) !== blank.get(input))
      .map(([name, input]) => [name, contentOf(input)]);
  const kept = new Map(mayKeep() ? stored(key)?.typed : []);
  for (const [name, input] of inputs) if (kept.has(name)) put(input, kept.get(name));
  let saved = JSON.stringify(typed());

  function forget() {
    for (const store of STORES) store.removeItem(key);
  }

  /** Writes only after a change, so that an idle tab leaves the shared copy alone. */
  function save() {
    const now = typed();
    if (!mayKeep() || JSON.stringify(now) === saved) return;
    saved = JSON.stringify(now);
    if (!now.length) return forget();
    for (const store of STORES) store.setItem(key, JSON.stringify({ typed: now, trial }));
  }

  function clear() {
    for (const [input, content] of blank) put(input, content);
    save();
  }

  return { save, forget, clear, isEmpty: () => !typed().length };
}
