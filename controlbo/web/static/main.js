// Connects to the server, and gives each new state to the parts of the page that are on the screen.
import { dropLapsed } from "./actions.js";
import { addShot } from "./adding.js";
import { campaignPage } from "./campaign.js";
import { byId, fill, h } from "./dom.js";
import { followedShot } from "./following.js";
import { historyPage } from "./history.js";
import { latestShots } from "./latest.js";
import { goBack, goToStart, moveElsewhere, newStart, sayWhereItIs } from "./machine.js";
import { nextShot } from "./next.js";
import { startRun } from "./orders.js";
import { alerts, knowRemedies, offerControls } from "./remedies.js";
import { runControl } from "./run.js";
import { shotPage } from "./shot.js";
import { follow } from "./stream.js";
import { collect, convert, importFile, train } from "./upkeep.js";
import { answer, figure, plotsPage } from "./views.js";
import { acknowledge, violationPanel } from "./violations.js";
import { wallPage } from "./wall.js";

const [updateRun, updateNext] = [runControl(byId("run"), byId("stop")), nextShot(byId("unsettled"), byId("next"))];
const updateFollowed = followedShot(byId("following"));
const updateViolation = violationPanel(byId("violation"));
const [updateProgress, updateAnswer] = [
  figure({ name: "outcomes", title: "Progress" }, byId("progress"), 2),
  answer(byId("answer")),
];
const PAGES = new Map([
  ["shift", (now) => (latestShots(byId("latest"), now), updateProgress(now), updateAnswer(now))],
  ["plots", plotsPage(byId("plots"))],
  ["history", historyPage(byId("history"))],
  ["shot", shotPage(byId("shot"))],
  ["campaign", campaignPage(byId("campaign"))],
  ["wall", wallPage(byId("wall"))],
]);
let state, role;

const opening = (tab) => () => (location.hash = `tab=${tab}`);
const given = (dialog) => () => state.status && dialog(state);
offerControls({
  ...Object.fromEntries(["shift", "history", "campaign"].map((tab) => [tab, opening(tab)])),
  run: () => (state.run && role === "driver" ? startRun() : opening("shift")()),
  acknowledge: given(acknowledge),
  add: given(addShot),
  move: given(moveElsewhere),
  back: given(goBack),
  home: given(goToStart),
  moved: given(sayWhereItIs),
  start: given(newStart),
  import: importFile,
  collect,
  convert,
  train,
});

function render() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.has("token")) return location.reload(); // another link was pasted into this tab
  const tab = PAGES.has(fragment.get("tab")) ? fragment.get("tab") : "shift";
  document.body.classList.toggle("wall", tab === "wall");
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#tab=${tab}` ? "page" : null;
  for (const name of PAGES.keys()) byId(name).hidden = name !== tab || !state?.status;
  if (!state) return;
  knowRemedies(state.remedies);
  updateRun(state); // first, and whatever else is wrong, since it holds Stop
  fill(byId("troubles"), alerts(state.troubles, ".danger"), tab === "shift" && alerts(state.advice ?? []));
  dropLapsed(state);
  updateViolation(state);
  byId("unsettled").hidden = !state.status;
  if (!state.status) return;
  document.title = `${state.status.name} · control room`;
  fill(byId("campaign-name"), state.status.name);
  const badges = [
    state.simulated && "simulated",
    role === "viewer" && "read-only",
    role === "operator" && state.run && "this link cannot fire",
  ];
  fill(
    byId("badges"),
    badges.map((text) => text && h("span.badge", text)),
  );
  updateFollowed(tab === "shift" ? state : {});
  updateNext(state);
  PAGES.get(tab)(state);
}

function showConnection(live, why) {
  document.body.classList.toggle("offline", !live);
  byId("offline").hidden = live;
  fill(byId("connection"), live ? "● Live" : "✖ Disconnected");
  fill(
    byId("offline"),
    why ?? "Disconnected: what you see may be out of date. The page keeps trying, and keeps what you typed.",
  );
}

byId("operator").value = localStorage.getItem("operator") ?? "";
byId("operator").oninput = (event) => localStorage.setItem("operator", event.target.value);
addEventListener("hashchange", () => (render(), document.querySelector("main").scrollTo(0, 0)));
// A file that misses its target would take the browser away from the page.
for (const type of ["dragover", "drop"])
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
render();
follow({
  onState(now, roleNow) {
    state = now;
    role = roleNow;
    document.body.classList.toggle("operator", role !== "viewer");
    document.body.classList.toggle("driver", role === "driver");
    render();
    showConnection(true);
  },
  onLost: (why) => showConnection(false, why),
});
