// The history, with its filter, notes, corrections and export.
import { act, confirm } from "./actions.js";
import { get, latest, query, save } from "./api.js";
import { button, choice, field, filePicker, fill, form, h, numberInput, select, table } from "./dom.js";
import { brief, counted, exact, heading, named } from "./format.js";
import { recordFile } from "./shot_file.js";

const PAGE = 50; // rows
const MAX_COLUMNS = 40;
const [NOTE, EXCLUDED, VIOLATION, AT_LEAST] = ["shot.note", "shot.excluded", "shot.violation", ".at_least"];
const TITLES = new Map([
  [NOTE, "note"],
  ["shot.key", "key"],
  ["shot.machine", "machine's shot"],
  ["state.reason", "reason"],
]);

export function historyPage(page) {
  let state, revision, names;
  let [sort, limit, where] = ["-shot", PAGE, ""];
  const [filter, datasets, refusal, rows, count] = [
    h("input", { spellcheck: false }),
    select([]),
    h("div.stack"),
    h("div"),
    h("span.quiet"),
  ];
  const more = button("Show more", () => ((limit += 4 * PAGE), refresh()));
  const asked = (rest) => `history?${query({ dataset: datasets.value, where, sort: `\`${sort}\``, ...rest })}`;
  const exporting = (format, text) =>
    button(text, async () => {
      const response = await act(asked({ format }));
      if (response) await save(response);
    });
  const apply = () => (([where, limit] = [filter.value.trim(), PAGE]), refresh());
  filter.placeholder = "such as: shot > 10 and state == 'completed'";
  datasets.onchange = apply;
  const controls = h(
    "div.row",
    field("Dataset", datasets),
    field("Filter", filter, ".grow"),
    h("button.primary", "Filter"),
    exporting("csv", "Export CSV"),
    exporting("parquet", "Export Parquet"),
  );
  let fileFor; // the shot whose file is being chosen
  const picker = filePicker((file) =>
    recordFile(file, { id: fileFor.trial, state: fileFor.state }, state, { stored: fileFor }),
  );
  page.append(h("section.card", form(apply, controls), refusal, rows, h("div.row.middle", count, more), picker));

  function fileButton(shot) {
    if (shot.dataset !== state.status.name || !["completed", "failed"].includes(shot.state)) return null;
    const opener = button("File…", () => {
      fileFor = shot;
      picker.click();
    });
    opener.ariaLabel = `Give shot ${shot.shot} a file`;
    return opener;
  }

  const refresh = latest(async () => {
    try {
      const found = await get(asked({ limit: limit + 1 }));
      fill(refusal);
      show(found.slice(0, limit));
      more.hidden = found.length <= limit;
    } catch (error) {
      revision = null;
      fill(refusal, h("p.alert.danger", error.message));
    }
  });

  function show(shots) {
    const declared = [...state.parameters, ...state.context, ...state.outcomes];
    const hidden = (name) => ["dataset", "trial", EXCLUDED, VIOLATION].includes(name) || name.endsWith(AT_LEAST);
    const all = new Set([
      "shot",
      "state",
      ...declared.map(({ name }) => name),
      ...TITLES.keys(),
      ...Object.keys(shots[0] ?? {}),
    ]);
    const filled = [...all].filter((name) => !hidden(name) && shots.some((shot) => (shot[name] ?? null) !== null));
    const columns = filled.slice(0, MAX_COLUMNS);
    const cellType = (name) =>
      shots.some((shot) => typeof shot[name] === "number") ? ".number" : TITLES.has(name) ? ".text" : "";
    const header = (name) => {
      const arrow = sort === name ? " ▲" : sort === `-${name}` ? " ▼" : "";
      const title = named(declared, name) ? heading(named(declared, name)) : (TITLES.get(name) ?? name);
      return h(
        `th${cellType(name)}`,
        button(title + arrow, () => ((sort = sort === `-${name}` ? name : `-${name}`), refresh())),
      );
    };
    const types = columns.map(cellType);
    const cell = (shot) => (name, i) =>
      h(
        `td${types[i]}`,
        shot[name + AT_LEAST] && "≥ ",
        brief(shot[name], 6).slice(0, 400),
        name === "shot" && shot[VIOLATION] && h("span.bad", " ✖ VIOLATION"),
      );
    const row = (shot) => {
      const opener = Object.assign(
        button("Edit…", () => correct(shot, declared)),
        { ariaLabel: `Edit shot ${shot.shot}`, value: JSON.stringify(shot) },
      );
      return h(
        `tr${shot[VIOLATION] ? ".violation" : ""}${shot[EXCLUDED] ? ".excluded" : ""}`,
        h("td.writes", opener, fileButton(shot)),
        columns.map(cell(shot)),
      );
    };
    fill(rows, shots.length > 0 && table([h("th.writes"), ...columns.map(header)], shots.map(row)));
    const cut = filled.length > columns.length ? ` An export has all ${filled.length} columns.` : "";
    fill(
      count,
      `${shots.length.toLocaleString("en")} shown, of ${counted(state.status.datasets[datasets.value] ?? 0, "shot")}.${cut}`,
    );
  }

  return (now) => {
    state = now;
    const present = Object.keys(state.status.datasets);
    if (names !== (names = JSON.stringify(present))) {
      const kept = [datasets.value, state.status.name, present[0]].find((name) => present.includes(name));
      datasets.replaceChildren(...select(present).children);
      datasets.value = kept;
    }
    if (revision !== (revision = state.revision)) refresh();
  };
}

function correct(shot, declared) {
  const finished = !["proposed", "running"].includes(shot.state);
  const shown = (name) => `${shot[name + AT_LEAST] ? ">" : ""}${exact(shot[name])}`;
  const values = finished
    ? declared.filter((one) => !one.formula).map((one) => [one, numberInput(shown(one.name))])
    : [];
  const [note, reason, excluded] = [
    h("input", { value: shot[NOTE] ?? "" }),
    h("input"),
    h("input", { type: "checkbox", checked: Boolean(shot[EXCLUDED]) }),
  ];
  const noted = note.value;
  const content = [
    field("Note", note),
    finished && [
      h(
        "div.row",
        values.map(([one, input]) => field(heading(one), input)),
      ),
      choice("Hide this shot from the models", excluded),
      field("The reason for a correction. The old values stay on record", reason),
    ],
  ];

  // Only what was changed here is sent, so that another operator's correction of something else stands.
  function attempt(place) {
    const changed = values
      .map(([{ name }, input]) => [name, input.value.trim()])
      .filter(([name, text]) => text !== shown(name));
    const amendment = {
      shot: shot.shot,
      dataset: shot.dataset,
      values: Object.fromEntries(changed),
      reason: reason.value,
      ...(note.value !== noted && { note: note.value }),
      ...(excluded.checked !== Boolean(shot[EXCLUDED]) && { exclude: excluded.checked }),
    };
    const nothing = !changed.length && !("note" in amendment) && !("exclude" in amendment);
    return nothing || act("amend", amendment, { place, done: `Shot ${shot.shot} is amended.` });
  }
  return confirm(`Shot ${shot.shot} of ${shot.dataset}`, content, "Save", { attempt });
}
