// Shows what a shot's data file gives, and stores it only once the operator agrees.
import { act, confirm } from "./actions.js";
import { latest, query, request, warningsOf } from "./api.js";
import { choice, field, fill, h, numberInput, table } from "./dom.js";
import { assignments, brief, counted, heading, named, valueOf } from "./format.js";
import { alerts, prose } from "./remedies.js";

const DIGITS = 6;
const MAX_UNDECLARED = 12; // values that are shown
const TRACE = "trace of ";

/**
 * Gives whether the file was recorded. `trial` has an `id`, a `state` and perhaps an `identity`.
 * `told` is what was typed for it, and `stored` is its row of the history if it is finished.
 */
export function recordFile(file, trial, state, { told = {}, stored } = {}) {
  const shot = numberInput(told.shot);
  const partial = h("input", { type: "checkbox", checked: Boolean(told.partial) });
  const replace = h("input", { type: "checkbox" });
  const partialChoice = choice("Record it without that. It can follow later", partial);
  const replaceChoice = choice("Replace the trial's file. The old values and traces stay on record", replace);
  const preview = h("div.stack", { role: "status" });
  let found = null; // the server's preview for the present shot number

  function path(verb, options) {
    const body = { ...told, shot: shot.value.trim() || null, partial: partial.checked || Boolean(stored) };
    return `trials/${trial.id}/${verb}?${query({ told: JSON.stringify(body), identity: trial.identity, ...options })}`;
  }

  const lacking = () => found.missing.filter((name) => !valueOf(told.outcomes, name));
  const mustReplace = () => found.differing.length > 0 || ["failed", "stopped"].includes(trial.state);
  const allowed = () =>
    Boolean(found) && (replace.checked || !mustReplace()) && (partial.checked || partialChoice.hidden);

  function show(now, ...content) {
    found = now;
    partialChoice.hidden = !found || Boolean(stored) || Boolean(told.stopped) || !lacking().length;
    replaceChoice.hidden = !found || !(stored || mustReplace());
    fill(preview, content);
    preview.dispatchEvent(new Event("change", { bubbles: true })); // so that the dialog asks `allowed` again
  }

  const read = latest(async (outdated) => {
    try {
      const response = await request(path("preview/upload"), file);
      const answer = await response.json();
      if (!outdated()) show(answer, findings(answer, warningsOf(response), state, told, stored));
    } catch (error) {
      const why = error.unanswered ? "The server did not answer. Nothing was stored." : error.message;
      if (!outdated()) show(null, h("p.alert.danger", prose(why)));
    }
  });

  function readAgain() {
    show(null, h("p.quiet", "Reading the file…"));
    read();
  }

  function attempt(place) {
    const done = `Trial ${trial.id} is recorded.`;
    return allowed() && act(path("upload", { replace: replace.checked }), file, { done, place });
  }

  shot.oninput = readAgain;
  readAgain();
  const content = [
    h("p.quiet", `${file.name}, ${counted(file.size, "byte")}. Nothing is stored yet.`),
    preview,
    h("div.row", field("The machine's shot number, if the file has none or several", shot)),
    partialChoice,
    replaceChoice,
    stored && h("p.quiet.small", "Unless it replaces a file, it only fills gaps and completes traces that were cut."),
  ];
  return confirm(`Record this file as trial ${trial.id}?`, content, "Record", { attempt, allowed });
}

function findings(found, warnings, state, told, stored) {
  const typed = { ...told.measured, ...told.outcomes };
  const missing = found.missing.filter((name) => !valueOf(typed, name));
  return [
    alerts(
      found.doubts.map((doubt) => `It may be another shot's file. ${doubt}`),
      ".danger",
    ),
    found.differing.length > 0 && alerts([`It differs from the trial in: ${found.differing.join(", ")}.`], ".danger"),
    missing.length > 0 && alerts([`The file gives no ${missing.join(", ")}.`]),
    alerts(warnings),
    valuesTable(found, state, stored),
    tracesTable(found),
    Object.keys(typed).length > 0 && h("p", `What you typed wins over the file: ${assignments(typed, [])}.`),
    Object.keys(told.fired ?? {}).length > 0 &&
      h("p", `It was fired with your change: ${assignments(told.fired, [])}.`),
  ];
}

function valuesTable(found, state, stored) {
  const declared = [...state.parameters, ...state.context, ...state.outcomes];
  const title = (name) => heading(named(declared, name) ?? { name });
  const shown = (value, isBound) => `${isBound ? "≥ " : ""}${brief(value, DIGITS).slice(0, 200)}`;

  function row(label, column, value) {
    const own = shown(valueOf(stored, column), valueOf(stored, `${column}.at_least`));
    const style = found.differing.includes(column) ? ".bad" : "";
    const read = h(`td.text${style}`, shown(value, found.at_least.includes(column)));
    return value !== null && h("tr", h("th", { scope: "row" }, label), read, stored && h("td.text", own));
  }

  const outcomes = Object.entries(found.outcomes);
  const undeclared = outcomes.filter(([name]) => !named(declared, name));
  const rows = [
    row("Shot number", "shot.machine", found.machine),
    row("Key", "shot.key", found.key),
    ...outcomes.filter(([name]) => named(declared, name)).map(([name, value]) => row(title(name), name, value)),
    ...Object.entries(found.measured).map(([name, value]) =>
      row(`${title(name)}, measured`, `${name}.measured`, value),
    ),
    ...undeclared.slice(0, MAX_UNDECLARED).map(([name, value]) => row(name, name, value)),
  ].filter(Boolean);
  const rest = undeclared.length - MAX_UNDECLARED;
  return [
    rows.length > 0 && table(["Value", "In the file", ...(stored ? ["In the trial"] : [])], rows, ".found"),
    rest > 0 && h("p.quiet.small", `And ${counted(rest, "more undeclared value")}.`),
  ];
}

function tracesTable({ traces, differing }) {
  const rows = Object.entries(traces).map(([name, { samples, start, end }]) =>
    h(
      "tr",
      h(differing.includes(TRACE + name) ? "th.bad" : "th", { scope: "row" }, name),
      [samples.toLocaleString("en"), brief(start, DIGITS), brief(end, DIGITS)].map((text) => h("td.number", text)),
    ),
  );
  const headers = ["Trace", ...["Samples", "From (s)", "To (s)"].map((text) => h("th.number", text))];
  return rows.length ? table(headers, rows, ".found") : h("p.quiet", "It has no traces.");
}
