// The rarer jobs that a message may ask for: an import, training, and a change of unit or name.
import { act, announce, confirm } from "./actions.js";
import { query } from "./api.js";
import { button, choice, field, fill, h, numberInput, typed } from "./dom.js";
import { counted } from "./format.js";
import { prose } from "./remedies.js";

export function importFile() {
  const [file, dataset, replace] = [
    h("input", { type: "file", required: true }),
    h("input", { value: "history", required: true }),
    h("input", { type: "checkbox" }),
  ];
  const trouble = h("div.stack");
  const bringBack = () => act("drop", { dataset: dataset.value, undo: true }, { place: trouble, done: "It is back." });
  const said = [
    field("A file of recorded shots", file),
    h("div.row", field("Dataset", dataset, ".grow"), button("Bring a dropped one back", bringBack)),
    trouble,
    choice("Replace stored values with the file's. The old ones stay on record", replace),
  ];

  async function attempt(place) {
    const [chosen] = file.files;
    const path = `import/upload?${query({ dataset: dataset.value, replace: replace.checked, name: chosen.name })}`;
    const trial = await act(`${path}&dry_run=true`, chosen, { place, patient: true });
    if (!trial) return null;
    const findings = (await trial.json()).findings.map((line) => h("p", prose(line)));
    if (!(await confirm("Store this?", findings, "Store"))) return null;
    const response = await act(path, chosen, { place, patient: true });
    if (response) announce(`✓ Imported ${counted((await response.json()).added, "new shot")}.`);
    return response;
  }
  return confirm("Import shots", said, "Import", { attempt });
}

/** Orders work that may take minutes. Its dialog does not wait for it. */
async function longWork(title, said, verb, path, body, done) {
  if (!(await confirm(title, said, verb))) return;
  const notice = announce(`${title}: under way. The shift can go on.`, "", false);
  const response = await act(path, body(), { done, patient: true });
  notice.remove();
  for (const sentence of (await response?.json())?.verdict ?? []) announce(sentence, "", false);
}

export function train() {
  const update = h("input", { type: "checkbox" });
  const said = choice("Update the stored model with the shots since, in place of training anew", update);
  return longWork("Train the model", said, "Train", "train", () => ({ update: update.checked }), "It is trained.");
}

export function collect() {
  const shots = Object.assign(numberInput(4000), { required: true, pattern: "[0-9]+" });
  const body = () => ({ shots: Number(shots.value) });
  return longWork("Collect simulated shots", field("Shots", shots), "Collect", "collect", body, "They are stored.");
}

export function convert() {
  const inputs = {
    name: h("input", { required: true }),
    former: h("input"),
    times: numberInput(),
    plus: numberInput(),
  };
  const said = [
    h("div.row", field("Name", inputs.name), field("Its former name, if it was renamed", inputs.former)),
    h("div.row", field("Times", inputs.times), field("Plus", inputs.plus)),
    h("p", "Each stored value becomes value × times + plus. The old ones stay on record."),
  ];
  const attempt = (place) =>
    act("convert", typed(Object.entries(inputs)), { place, done: "The values are converted." });
  return confirm("Convert stored values", said, "Convert", { attempt });
}
