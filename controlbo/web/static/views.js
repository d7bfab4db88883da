// Keeps the server's views up to date, while they are on the screen.
import { act, confirm } from "./actions.js";
import { latest, query, request, warningsOf } from "./api.js";
import { draw, shotLink } from "./charts.js";
import { button, facts, field, fill, h, onceInView, select, table } from "./dom.js";
import { assignments } from "./format.js";
import { contextFields } from "./machine.js";
import { alerts, prose } from "./remedies.js";

let queue = Promise.resolve(); // one at a time, so that slow views cannot take every connection
let chosenContext; // in place of the latest shot's, for this window's answer and plots

/** Gives a function of the state, which fetches `path()` anew if that or the campaign has changed. */
export function following(path, element, show) {
  let wanted, state;
  async function fetched() {
    try {
      const response = await request(path());
      return [await response.json(), warningsOf(response)];
    } catch (error) {
      wanted = null;
      return [{ why: error.message }, []];
    }
  }
  const refresh = latest(async (outdated) => {
    element.ariaBusy = "true";
    await onceInView(element);
    const waitsForNoFit = /^(views\/outcomes|shot)\?/.test(path());
    show(...(await (waitsForNoFit ? fetched() : (queue = queue.then(fetched)))), state);
    element.ariaBusy = String(outdated());
  });
  return (now = state) => {
    state = now;
    if (wanted !== (wanted = [state.revision, state.opened, path()].join())) refresh();
  };
}

function askFor({ parameters, context, expected }, state) {
  const said = [
    h("p", h("strong", assignments(parameters, state.parameters))),
    h("p.quiet", assignments(context, state.context)),
    facts(expected),
  ];
  async function attempt(place) {
    // A run's proposal is edited, so that it is fired only after the usual confirmation.
    if (state.run) dispatchEvent(new CustomEvent("setting", { detail: parameters }));
    else {
      const response = await act("ask", { context, fix: parameters }, { place });
      if (!response) return false;
      dispatchEvent(new CustomEvent("asked", { detail: (await response.json()).id }));
    }
    return (location.hash = "tab=shift");
  }
  const allowed = () => !state.run || state.run.phase === "waiting";
  return confirm("A setting of the Pareto set", said, "Ask for it", { style: ".primary.writes", attempt, allowed });
}

function tableOf({ title, headers, rows, links }, follow) {
  const row = (cells, i) =>
    h(
      "tr",
      links.length > 0 &&
        h(
          "td",
          button("Open…", () => follow(links[i])),
        ),
      cells.map((cell) => h("td", prose(cell))),
    );
  const shown = headers.some(Boolean) && [...(links.length ? [""] : []), ...headers];
  return h("div.stack", h("h3", title), table(shown, rows.map(row)));
}

/** Fills `element` with the parts of a section, and gives the function that shows one. `most` charts have room. */
export function sectionIn(element, most = Infinity) {
  const [caption, charts, tables] = [h("p.quiet.small", "Loading…"), h("div.charts"), h("div.tables")];
  element.append(caption, charts, tables);
  return (found, state) => {
    const follow = (link) =>
      Array.isArray(link) ? (location.hash = shotLink(...link)) : askFor(found.settings[link], state);
    fill(caption, prose(found.why ?? (most < Infinity ? "" : found.caption)));
    draw(charts, found.charts?.slice(0, most) ?? [], follow);
    fill(tables, most === Infinity && found.tables?.map((one) => tableOf(one, follow)));
  };
}

export function figure({ name, title }, element, most) {
  const [pickers, picked] = [h("div.row"), {}];
  element.append(h("h2", title), pickers);
  const showSection = sectionIn(element, most);
  const path = () => `views/${name}?${query({ ...picked, context: !most && JSON.stringify(chosenContext) })}`;
  const update = following(path, element, (found, _, state) => {
    element.classList.toggle("absent", !found);
    const picker = ([key, [value, options]]) => {
      const onchange = (event) => ((picked[key] = event.target.value), update());
      return field(key, Object.assign(select(options, value), { onchange, title: value }));
    };
    fill(pickers, Object.entries(found?.choices ?? {}).map(picker));
    showSection(found ?? {}, state);
  });
  return update;
}

/** What the campaign has found so far, as at the top of its report. */
export function answer(element) {
  fill(element, h("h2", "Best so far"));
  const path = () => `views/answer?${query({ context: JSON.stringify(chosenContext) })}`;
  const update = following(path, element, ({ why, title, lead, setting = [], confidence = [] }, warnings, state) =>
    fill(
      element,
      h("h2", title ?? "Best so far"),
      h("p.quiet.small", prose(why ?? lead)),
      alerts(warnings),
      facts(setting),
      facts(confidence),
      state.context.length > 0 &&
        h(
          "div.row",
          button("At another context…", () => chooseContext(state)),
          chosenContext && button("Follow the latest shot", () => ((chosenContext = undefined), update())),
        ),
    ),
  );

  async function chooseContext(state) {
    const context = contextFields();
    context.update(state);
    const said = [context.element, h("p", "This changes only the best setting and the plots in this window.")];
    if (await confirm("At which context?", said, "Show")) chosenContext = context.values();
    update();
  }
  return update;
}

export function plotsPage(page) {
  let [listed, figures] = ["", []];
  const elsewhere = h("p.alert");
  return function update(state) {
    elsewhere.hidden = !chosenContext;
    const back = button("Follow the latest shot", () => ((chosenContext = undefined), update(state)));
    fill(elsewhere, chosenContext && [`These plots are at ${assignments(chosenContext, state.context)}. `, back]);
    if (listed !== (listed = JSON.stringify(state.views))) {
      page.replaceChildren(elsewhere);
      figures = state.views.map((view) =>
        figure(view, page.appendChild(h("figure.card", { id: `view-${view.name}` }))),
      );
    }
    for (const updateFigure of figures) updateFigure(state);
  };
}
