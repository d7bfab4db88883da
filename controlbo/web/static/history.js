// The history, with its filter, notes, corrections and export.
import { act } from "./actions.js";
import { latest, query, request, save } from "./api.js";
import { shotLink } from "./charts.js";
import { correct } from "./correcting.js";
import { button, field, fill, form, h, select, table } from "./dom.js";
import { brief, counted, heading, named } from "./format.js";
import { prose } from "./remedies.js";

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
      apply();
      const response = await act(asked({ format }));
      if (response) await save(response);
    });
  const apply = () => (([where, limit] = [filter.value.trim(), PAGE]), refresh());
  filter.placeholder = "such as: shot > 10 and state == 'completed'";
  datasets.onchange = () => ((sort = "-shot"), apply()); // another dataset may lack the column
  const correctAll = () => (apply(), correct({ dataset: datasets.value }, state, where || "shot is not null"));
  const controls = h(
    "div.row",
    field("Dataset", datasets),
    field("Filter", filter, ".grow"),
    h("button.primary", "Filter"),
    exporting("csv", "Export CSV"),
    exporting("parquet", "Export Parquet"),
    button("Correct all that match…", correctAll, ".writes"),
  );
  page.append(h("section.card", form(apply, controls), refusal, rows, h("div.row.middle", count, more)));

  const refresh = latest(async () => {
    try {
      const response = await request(asked({ limit }));
      const matched = Number(response.headers.get("Controlbo-Matched"));
      const former = await (await request(`former?${query({ dataset: datasets.value })}`)).json();
      show(await response.json(), matched, former);
      fill(refusal);
      more.hidden = matched <= limit;
    } catch (error) {
      revision = null;
      fill(refusal, h("p.alert.danger", prose(error.message)));
      show([], 0, {});
      fill(count);
    }
  });

  function show(shots, matched, former) {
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
        `td.value${types[i]}`,
        shot[name + AT_LEAST] && "≥ ",
        name === "shot"
          ? h("a", { href: shotLink(shot.dataset, shot.shot) }, shot.shot)
          : brief(shot[name], 6).slice(0, 400),
        Object.hasOwn(former[shot.shot] ?? {}, name) &&
          h("div.quiet.small", `was ${brief(former[shot.shot][name], 6)}`),
        name === "shot" && shot[VIOLATION] && h("span.bad", " ✖ VIOLATION"),
      );
    const row = (shot) => {
      const opener = Object.assign(
        button("Edit…", () => correct(shot, state)),
        { ariaLabel: `Edit shot ${shot.shot}` },
      );
      return h(
        `tr${shot[VIOLATION] ? ".violation" : ""}${shot[EXCLUDED] ? ".excluded" : ""}`,
        h("td.writes", opener),
        columns.map(cell(shot)),
      );
    };
    fill(rows, shots.length > 0 && table([h("th.writes"), ...columns.map(header)], shots.map(row)));
    const cut = filled.length > columns.length ? ` An export has all ${filled.length} columns.` : "";
    fill(
      count,
      `${matched.toLocaleString("en")} of ${counted(state.status.datasets[datasets.value] ?? 0, "shot")} match, and ${shots.length} are shown.${cut}`,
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
