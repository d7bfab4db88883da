// Keeps one of the server's views up to date, while it is on the screen.
import { get, latest, query } from "./api.js";
import { draw } from "./charts.js";
import { facts, field, fill, h, select } from "./dom.js";

let queue = Promise.resolve(); // one at a time, so that slow views cannot take every connection

function inTurn(name, work) {
  const waitsForNoFit = name === "outcomes";
  return waitsForNoFit ? work() : (queue = queue.then(work));
}

/** Gives a function of the state, which fetches the view anew if the campaign has changed. */
function following(name, element, show, choices = () => ({})) {
  let wanted; // the revision that was last asked for
  function failed(error) {
    wanted = null;
    return { why: error.message };
  }
  const refresh = latest(async () => {
    element.ariaBusy = "true";
    const found = await inTurn(name, () => get(`views/${name}?${query(choices())}`).catch(failed));
    if (element.closest(".page").hidden)
      wanted = null; // a chart takes its size and colours from the screen
    else await show(found).catch((error) => show(failed(error)));
    element.ariaBusy = "false";
  });
  return (state) => {
    if (state?.revision === wanted) return;
    wanted = state?.revision ?? wanted;
    refresh();
  };
}

/** `most` is the number of charts that there is room for. */
export function figure({ name, title }, element, most = Infinity) {
  const [caption, pickers, charts] = [h("p.quiet.small", "Loading…"), h("div.row"), h("div.charts")];
  const picked = {};
  element.append(h("h2", title), caption, pickers, charts);
  const update = following(name, element, show, () => picked);

  async function show(found) {
    element.hidden = !found;
    fill(caption, found?.why ?? (found?.charts.length > most ? "" : found?.caption));
    const picker = ([key, { value, options }]) => {
      const onchange = (event) => ((picked[key] = event.target.value), update({ revision: {} }));
      return field(key, Object.assign(select(options, value), { onchange, title: value }));
    };
    fill(pickers, Object.entries(found?.choices ?? {}).map(picker));
    await draw(charts, found?.charts?.slice(0, most) ?? []);
  }
  return update;
}

const shortened = (fact) => ({ ...fact, detail: fact.detail.replace(/^95% interval[^:]*/, "95%") });

/** What the campaign has found so far, as at the top of its report. */
export function answer(element) {
  return following("answer", element, async ({ why, title, lead, setting = [], confidence = [] }) => {
    const said = why ?? lead.replace(" Choose another with `--context`.", "");
    fill(
      element,
      h("h2", title ?? "Best so far"),
      h("p.quiet.small", said),
      facts(setting),
      facts(confidence.map(shortened)),
    );
  });
}

export function plotsPage(page) {
  let [listed, figures] = ["", []];
  return (state) => {
    if (listed !== JSON.stringify(state.views)) {
      listed = JSON.stringify(state.views);
      page.replaceChildren();
      figures = state.views.map((view) => figure(view, page.appendChild(h("figure.card"))));
    }
    for (const update of figures) update(state);
  };
}
