// One open trial. Its card is built once and updated in place, so no update wipes what someone is typing.
import { act, confirm } from "./actions.js";
import { latest, query, request, warningsOf } from "./api.js";
import { draw } from "./charts.js";
import { button, facts, filePicker, fill, h } from "./dom.js";
import { openDraft, trialKey } from "./drafts.js";
import { firingOrders } from "./firing.js";
import { forecastFromFile } from "./following.js";
import { assignments } from "./format.js";
import { contextFields } from "./machine.js";
import { startRun } from "./orders.js";
import { resultForm } from "./result.js";
import { settingEditor } from "./setting.js";
import { alerts, prose } from "./remedies.js";

/** A trial that is running, though this server is not firing it. */
export const isUnsettled = (trial, { run, checked, troubles }) =>
  trial.state === "running" &&
  trial.driven &&
  !["waiting", "firing", "proposing", "moving"].includes(run?.phase) &&
  (checked || troubles.length > 0 || !run); // else the run may have ended it since

export function titleOf(trial, state) {
  if (isUnsettled(trial, state)) return `What became of trial ${trial.id}?`;
  if (trial.state === "running") return trial.driven ? `Firing trial ${trial.id}…` : `Trial ${trial.id} is under way`;
  if (trial.overridable) return `Trial ${trial.id} needs a decision on its risk`;
  if (trial.broken.length) return `Do not fire trial ${trial.id}`;
  if (trial.outdated) return `Trial ${trial.id} is out of date`;
  return state.checked ? `Next: trial ${trial.id}` : `Trial ${trial.id} is not checked yet`;
}

const UNSETTLED =
  "It may have been fired, and it has no result. If a run in another terminal is firing it, the result will appear by itself. " +
  "Otherwise find out, and settle it here. It will never be fired again, and no other shot is fired until then.";

export function trialCard(trial, state, { onEnded, onDismissed }) {
  let whatIf = null; // the answer for the edited setting
  let [pending, mine, gone] = [false, false, false];
  const editor = settingEditor(trial, state, edited);
  const isEdited = () => Object.keys(editor.changes()).length > 0;
  const ended = () => ((mine = true), onEnded(trial));
  const [title, context, notices, expected, why, waveforms] = [
    "h2",
    "span.quiet",
    "div.stack",
    "div.stack",
    "ul.small",
    "div.charts",
  ].map((one) => h(one));
  const expectedTitle = h("h3");
  const reset = button("Back to the proposal", () => (editor.reset(), edited()));
  const outlook = h("div.stack", h("div.row.middle", expectedTitle, reset), expected, why);
  const [skip, unfired, recover] = [
    button("Skip…", abandon),
    button("It was not fired…", notFired),
    button("Ask the machine", startRun, ".drives"),
  ];
  const picker = filePicker((file) => forecastFromFile(file, trial));
  const foresee = button("Forecast from a file…", () => picker.click());
  const renewing = h("div.row.middle.writes", button("Propose anew…", renew));
  const result = resultForm(trial, state, editor.changes, recorded, skip, unfired, recover, foresee, picker);
  const shown = () => ({ state, changes: editor.changes(), setting: editor.setting(), warnings: warnings() });
  const orders = firingOrders(trial, shown, ended);
  const draft = openDraft(trialKey(trial, state), [...editor.inputs, ...result.inputs], trial);
  for (const [, input] of result.inputs) input.addEventListener("input", draft.save);
  result.unfold();
  const leave = h(
    "div.alert.row.middle",
    h("span.grow", `Trial ${trial.id} is no longer open. What you typed is still here.`),
    button("Discard it", () => (draft.forget(), onDismissed())),
  );
  const element = h(
    "section.card.trial",
    h("div.row.middle", title, context),
    leave,
    notices,
    renewing,
    editor.element,
    waveforms,
    outlook,
    orders.element,
    result.element,
  );

  const takesFiles = (event) => event.dataTransfer.types.includes("Files") && result.element.offsetParent;
  element.ondragover = (event) => takesFiles(event) && (element.classList.add("dropping"), event.preventDefault());
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = (event) =>
    void (element.ondragleave(), takesFiles(event) && result.upload(event.dataTransfer.files[0]));

  const askWhatIf = latest(async (outdated) => {
    let answer = null;
    if (isEdited()) {
      const parameters = { ...trial.parameters, ...editor.changes() };
      try {
        const response = await request("what-if", { parameters, context: trial.context });
        answer = { ...(await response.json()), warnings: warningsOf(response) };
      } catch (error) {
        answer = { broken: [error.message.replace(/\.$/, "")], prediction: {}, warnings: [] };
      }
    }
    if (!outdated()) [whatIf, pending] = [answer, false];
    redraw();
  });

  function recorded() {
    draft.forget();
    ended();
  }

  function edited() {
    pending = true;
    redraw();
    draft.save();
    askWhatIf();
  }

  function abandon() {
    const attempt = (place) => result.end("skip", {}, "is skipped", place);
    return confirm(
      `Skip trial ${trial.id}?`,
      h("p", "It is recorded as never fired, and the next proposal is another setting."),
      "Skip",
      { attempt },
    );
  }

  function renew() {
    const context = contextFields();
    context.update({ ...state, usual_context: trial.context });
    const said = [
      !trial.driven && context.element,
      h("p", `Trial ${trial.id} is then recorded as never fired, and what you typed for it goes.`),
    ];
    async function attempt(place) {
      const question = { parameters: trial.parameters, context: context.values() };
      if (!trial.driven && !trial.broken.length && !(await act("what-if", question, { place, warnings: false })))
        return false; // a context with a slip in it must not cost the proposal
      if (!(await act(`trials/${trial.id}/abandon?${query({ identity: trial.identity })}`, {}, { place })))
        return false;
      mine = true;
      return trial.driven || act("ask", { context: context.values(), new: true }, { place, warnings: false });
    }
    return confirm("Propose another shot in its place?", said, "Propose", { attempt });
  }

  function notFired() {
    const attempt = (place) =>
      result.end("fail", { reason: "not fired: the operator said so" }, "is recorded as not fired", place);
    return confirm(
      `Was trial ${trial.id} not fired?`,
      h("p", "Say so only if you know that the machine never took this shot."),
      "It was not fired",
      { attempt },
    );
  }

  const isOurs = () => state.run?.trial === trial.id;
  const ownWarnings = () => [...(trial.outdated ? [`It is out of date: ${trial.outdated}.`] : []), ...trial.warnings];
  const warnings = () => [...new Set([...ownWarnings(), ...state.run.warnings, ...(whatIf?.warnings ?? [])])];

  function redraw() {
    const { prediction, broken, overridable, expected: expectations = [], grounds = [], charts = [] } = whatIf ?? trial;
    const [unsettled, running] = [isUnsettled(trial, state), trial.state === "running"];
    const elsewhere = trial.driven && !running && (!state.run || state.run.phase === "stopped");
    const isQuery = state.outcomes.some((outcome) => outcome.level); // which measures only some outcomes
    element.classList.toggle("unknown", unsettled && !gone);
    element.classList.toggle("refused", trial.broken.length > 0 && !gone);
    fill(title, gone ? `Trial ${trial.id}` : titleOf(trial, state));
    fill(
      context,
      Object.keys(trial.context).length > 0 && `at ${assignments(trial.context, state.context)} `,
      isQuery && `to measure ${trial.wanted.join(", ")}`,
    );
    fill(
      notices,
      unsettled && !gone && alerts([UNSETTLED], ".danger"),
      elsewhere && alerts(["This proposal belongs to a run outside this page. Do not fire it by hand."]),
      alerts(
        trial.broken.map((rule) => `${trial.overridable ? "Too risky" : "The proposal is not allowed"}: ${rule}.`),
        ".danger",
      ),
      alerts(ownWarnings()),
    );
    fill(
      expectedTitle,
      whatIf ? "What if: expected of the changed setting" : prediction.outcomes ? "Expected, and why" : "Why",
    );
    // What an edit brings goes below the setting, which must not move under a finger.
    fill(
      expected,
      whatIf &&
        alerts(
          broken.map((rule) => `${overridable ? "Too risky" : "Not allowed"}: ${rule}.`),
          ".danger",
        ),
      !broken.length && alerts(whatIf?.warnings ?? []),
      facts(expectations),
    );
    fill(
      why,
      grounds.map((sentence) => h("li", prose(sentence))),
    );
    outlook.classList.toggle("stale", pending);
    outlook.hidden = unsettled || (!whatIf && !pending && (gone || !Object.keys(prediction).length));
    reset.hidden = !isEdited();
    leave.hidden = !gone;
    const hasContext = !trial.driven && Object.keys(trial.context).length > 0;
    renewing.hidden = gone || running || elsewhere || !(trial.outdated || hasContext);
    orders.element.hidden = !trial.driven || elsewhere || unsettled || gone;
    const waiting = isOurs() && state.run.phase === "waiting" && !state.run.stopping;
    orders.update(waiting, !pending && (overridable || !broken.length));
    result.element.hidden = trial.driven && !unsettled && !result.isDirty();
    [skip.hidden, unfired.hidden, recover.hidden] = [running, !running, !unsettled || state.run?.phase !== "stopped"];
    foresee.hidden = !state.forecasts || trial.driven;
    result.update();
    editor.update(running ? { ...state, previous: {} } : state);
    draw(waveforms, gone ? [] : charts);
  }

  if (isEdited()) edited(); // by the draft
  return {
    element,
    /** Types another setting into it. */
    take: (setting) => (editor.reset(setting), edited()),
    /** Without `now`, the trial is no longer open. Gives whether the card is to stay all the same. */
    update(now, newState) {
      const changed = newState.revision !== state.revision;
      [trial, state, gone] = [now ?? trial, newState, !now];
      if (gone && (mine || !(result.isDirty() || isEdited()))) {
        if (!draft.isEmpty()) draft.forget();
        return false;
      }
      if (changed && isEdited()) askWhatIf();
      redraw();
      return true;
    },
    isGone: () => gone,
    isUnsettled: () => !gone && isUnsettled(trial, state),
  };
}
