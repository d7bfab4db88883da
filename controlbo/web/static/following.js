// A shot under way, with its forecast: the one that the server follows, or a person's, from its file so far.
import { act, confirm } from "./actions.js";
import { query } from "./api.js";
import { draw } from "./charts.js";
import { button, facts, fill, h } from "./dom.js";

export function followedShot(element) {
  let shot;
  const [title, said, charts] = [h("h2.grow"), h("div.stack"), h("div.charts")];
  const replan = button("Replan now…", () => order("replan", "Replan", REPLANNING), ".drives");
  const stop = button("Stop this shot…", () => order("stop", "Stop", STOPPING));
  element.append(h("div.row.middle", title, h("div.row.writes", replan, stop)), said, charts);

  function order(path, verb, consequence) {
    const { trial } = shot; // the one that was seen, whatever runs by the time of the answer
    const attempt = (place) =>
      act(`trials/${trial}/${path}`, {}, { place, done: `The order for trial ${trial} is given.` });
    return confirm(`${verb} trial ${trial}?`, h("p", consequence), `${verb} it`, { attempt });
  }

  return (state) => {
    shot = state.run?.shot;
    element.hidden = !shot;
    draw(charts, shot?.charts ?? []);
    if (!shot) return;
    fill(title, `Trial ${shot.trial} is at ${shot.at}`);
    fill(
      said,
      shot.changes.map((text) => h("p", text)),
      shot.facts.length
        ? [h("h3", `As forecast at ${shot.forecast_at}`), facts(shot.facts)]
        : h("p.quiet", "No forecast yet."),
    );
    replan.hidden = !shot.orders.includes("steer");
    stop.hidden = !shot.orders.includes("abort");
  };
}

const REPLANNING = "The rest of its waveforms is chosen anew, and sent to the machine if the gate passes it.";
const STOPPING =
  "The machine is told to abort it. It keeps its traces, but has no finished result. The next shot waits.";

/** Shows the forecast from a file of a trial's traces so far, and offers to replan. */
export async function forecastFromFile(file, trial) {
  const path = (verb) => `trials/${trial.id}/${verb}/upload?${query({ identity: trial.identity })}`;
  const response = await act(path("forecast"), file, { patient: true });
  if (!response) return;
  const found = await response.json();
  const charts = h("div.charts");
  const steers = Object.keys(trial.waveforms).length > 0;
  const advice =
    steers && h("p.quiet", "Replanning records a new plan for the rest, which you then give to the machine.");
  const attempt = (place) => !steers || act(path("replan"), file, { place, patient: true });
  const title = `Trial ${trial.id} at ${found.at}`;
  const answer = confirm(title, [facts(found.facts), charts, advice], steers ? "Replan it" : "Close", { attempt });
  draw(charts, found.charts);
  await answer;
  draw(charts, []);
}
