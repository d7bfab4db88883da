// One shot in full.
import { query } from "./api.js";
import { correct } from "./correcting.js";
import { button, filePicker, h } from "./dom.js";
import { recordFile } from "./shot_file.js";
import { following, sectionIn } from "./views.js";

export function shotPage(page) {
  let shot, state;
  const picker = filePicker((file) => recordFile(file, { id: shot.trial, state: shot.state }, state, { stored: shot }));
  const [title, edit, file] = [
    h("h2.grow"),
    button("Edit…", () => correct(shot, state), ".writes"),
    button("Give it a file…", () => picker.click(), ".writes"),
  ];
  edit.hidden = file.hidden = true; // until the shot has come
  const card = page.appendChild(h("section.card", h("div.row.middle", title, edit, file, picker)));
  const showSection = sectionIn(card);

  function path() {
    const fragment = new URLSearchParams(location.hash.slice(1));
    return `shot?${query({ dataset: fragment.get("dataset"), shot: fragment.get("shot") })}`;
  }
  return following(path, card, (found, _, now) => {
    [shot, state] = [found.values, now];
    title.textContent = shot ? `Shot ${shot.shot} of ${shot.dataset}` : "No such shot";
    edit.hidden = !shot;
    file.hidden = shot?.dataset !== state.status.name || !["completed", "failed", "stopped"].includes(shot.state);
    showSection(found, state);
  });
}
