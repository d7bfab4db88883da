// Chooses what is at the top of the page: a shot of unknown fate, the next shot, or the way to ask for one.
import { act } from "./actions.js";
import { arrange, button, fill, form, h } from "./dom.js";
import { draftedTrials, trialKey } from "./drafts.js";
import { contextFields } from "./machine.js";
import { trialCard } from "./trial.js";

export function nextShot(top, place) {
  const cards = new Map(); // by the key of their draft
  let state, chosen, asked; // the number of a trial that is to come to the front once it is listed
  const [context, refusal, tabs, idle] = [contextFields(), h("div.stack"), h("div.row"), h("section.card.ask")];
  const submit = h("button.primary", "Propose the next shot");
  const asking = h(
    "section.card.ask.writes",
    h("h2", "Ready for the next shot"),
    form(ask, context.element, refusal, h("div.row", submit)),
  );

  async function ask() {
    submit.textContent = "Thinking…";
    await act("ask", { context: context.values() }, { place: refusal, warnings: false });
    submit.textContent = "Propose the next shot";
  }

  function onEnded(trial) {
    // Where there is no context to enter, the next proposal need not wait for a click.
    const alone = state.open.every((one) => one.id === trial.id || one.broken.length);
    if (alone && !trial.driven && !state.run && state.asks && !context.element.children.length) ask();
    update(state);
  }

  function update(now) {
    const another = now.first_trial !== state?.first_trial; // a campaign that this page has not shown yet
    state = now;
    if (another) cards.clear();
    const keyed = (trials) => trials.map((trial) => [trialKey(trial, state), trial]);
    const open = new Map(keyed(state.open));
    for (const [key, trial] of [...open, ...keyed(another ? draftedTrials(state) : [])]) {
      const onDismissed = () => (cards.delete(key), update(state));
      if (!cards.has(key)) cards.set(key, trialCard(trial, state, { onEnded, onDismissed }));
    }
    for (const [key, card] of cards) if (!card.update(open.get(key), state)) cards.delete(key);
    const waiting = [...open.keys()].filter((key) => !cards.get(key).isUnsettled());
    const allowed = waiting.filter((key) => !open.get(key).broken.length);
    // The run's own trial comes to the front when it appears, unless someone is at work on another.
    const driven = waiting.find((key) => open.get(key).driven);
    if (!waiting.includes(chosen?.key) || !(chosen.picked || cards.get(chosen.key).element.matches(":focus-within")))
      chosen = { key: (state.run ? driven : allowed.find((key) => !open.get(key).driven)) ?? waiting[0] };
    const wanted = waiting.find((key) => open.get(key).id === asked);
    if (wanted) [chosen, asked] = [{ key: wanted, picked: true }, undefined];
    const tab = (key) =>
      Object.assign(
        button(`Trial ${open.get(key).id}`, () => ((chosen = { key, picked: true }), update(state))),
        { ariaPressed: key === chosen.key },
      );
    fill(
      tabs,
      waiting.length > 1 && waiting.map(tab),
      state.status.open > state.open.length && h("span.quiet", `and ${state.status.open - state.open.length} more`),
    );

    const elements = (wanted) => [...cards.values()].filter(wanted).map((card) => card.element);
    const busy = state.run && state.run.phase !== "stopped";
    const unsettled = elements((card) => card.isUnsettled());
    const mayAsk = state.asks && !state.run && document.body.classList.contains("operator");
    context.update(state);
    fill(
      idle,
      h("h2", busy ? "Working out the next shot…" : "No shot is waiting"),
      !busy &&
        h(
          "p.quiet",
          state.run
            ? "The run is stopped."
            : state.asks
              ? "It appears here once an operator asks for it."
              : "A server that drives plays the policy's episodes here.",
        ),
    );
    const main = chosen.key ? [tabs, cards.get(chosen.key).element] : [];
    // The proposal of a run elsewhere, which may have been killed, does not keep a person from asking.
    // Nor does one that the gate refuses.
    if (mayAsk ? allowed.every((key) => open.get(key).driven) : !chosen.key) main.push(mayAsk ? asking : idle);
    const hadFocus = place.contains(document.activeElement) || top.contains(document.activeElement);
    arrange(top, unsettled);
    arrange(place, [...elements((card) => card.isGone()), ...main]);
    if (hadFocus && document.activeElement === document.body) place.focus({ preventScroll: true }); // for the keyboard
  }
  addEventListener("asked", ({ detail }) => ((asked = detail), update(state)));
  addEventListener("setting", ({ detail }) => {
    const driven = state.open.find((one) => one.driven);
    cards.get(driven && trialKey(driven, state))?.take(detail);
  });
  return update;
}
