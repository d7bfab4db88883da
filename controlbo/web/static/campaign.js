// The campaign as a whole: its ranges, a sheet for the next batch, the report, and who did what.
import { act, announce } from "./actions.js";
import { addShot } from "./adding.js";
import { query, save } from "./api.js";
import { button, choice, field, filePicker, fill, form, h, numberInput, select, table } from "./dom.js";
import { assignments, counted, heading } from "./format.js";
import { contextFields, moveElsewhere, newStart, sayWhereItIs, whereItIs } from "./machine.js";
import { narrow } from "./narrowing.js";
import { prose } from "./remedies.js";
import { collect, convert, importFile, train } from "./upkeep.js";

export function campaignPage(page) {
  const [ranges, log, context] = [h("section.card"), h("section.card"), contextFields()];
  const sheets = sheetCard(context);
  let state;
  const position = h("p");
  const byHand = h(
    "div.row.writes",
    button("Say where it is…", () => sayWhereItIs(state)),
    button("Move it…", () => moveElsewhere(state), ".drives"),
    button("A new start…", () => newStart(state)),
    button("Add a shot…", () => addShot(state)),
  );
  const machine = h("section.card", h("h2", "The machine"), position, byHand);
  const [training, collecting] = [button("Train…", train), button("Collect…", collect)];
  const jobs = h("div.row", button("Import…", importFile), button("Convert…", convert), collecting, training);
  const data = h("section.card.writes", h("h2", "Data and model"), jobs);
  page.append(h("div.stack", machine, ranges, sheets, data, reportCard()), log);
  return (now) => {
    state = now;
    sheets.hidden = machine.hidden = !state.asks;
    [training.hidden, collecting.hidden] = [!state.trains, !state.collects];
    training.disabled = collecting.disabled = state.working;
    const known = whereItIs(state);
    fill(
      position,
      known ? `${known} ${assignments(state.previous, state.parameters)}` : "No shot or move is on record.",
    );
    const rows = state.parameters.map((declared) => rangeRow(declared, () => state));
    context.update(state);
    const limits = state.limits.length > 0 && h("p.small", `Limits: ${state.limits.join("; ")}`);
    fill(ranges, state.parameters.length > 0 && [h("h2", "Ranges"), table(null, rows), limits]);
    const entries = state.log.length
      ? table(["Time", "Who", "What"], state.log.map(logRow))
      : h("p.quiet", "Nothing has been changed from here.");
    fill(log, h("h2", "Who did what"), entries);
  };
}

function rangeRow(declared, present) {
  const { name, low, high, choices, descriptors, periodic, when } = declared;
  const listed = descriptors ? `${choices.length} choices, described by ${descriptors}` : choices?.join(", ");
  const range = listed ?? `${low} to ${high}`;
  const opener = !choices && !periodic && button("Narrow…", () => narrow(declared, present));
  if (opener) opener.ariaLabel = `Narrow ${name}`;
  return h(
    "tr",
    h("th", heading(declared)),
    h("td.text", [range, periodic && "periodic", when && `when ${when}`].filter(Boolean).join(", ")),
    h("td.number.writes", opener),
  );
}

function sheetCard(context) {
  const [count, format, place] = [
    Object.assign(numberInput(8), { required: true, pattern: "[0-9]+" }),
    select(["xlsx", "csv"]),
    h("div.stack"),
  ];
  const [picker, partial, fresh] = [filePicker(takeBack), ...[0, 1].map(() => h("input", { type: "checkbox" }))];

  async function handOut() {
    const response = await act(
      "sheet",
      { count: Number(count.value), format: format.value, context: context.values(), new: fresh.checked },
      { place },
    );
    if (response) await save(response);
  }

  async function takeBack(file) {
    const response = await act(`sheet/upload?${query({ partial: partial.checked })}`, file, { place });
    if (response) announce(`✓ The sheet changed ${counted((await response.json()).length, "trial")}.`);
  }
  const controls = h(
    "div.row",
    field("Trials", count),
    field("Format", format),
    h("button", "Download the sheet"),
    choice("A new batch", fresh),
  );
  const back = h(
    "div.row",
    button("Give a filled sheet back…", () => picker.click()),
    choice("A goal will follow later", partial),
    picker,
  );
  return h(
    "section.card.writes",
    h("h2", "A sheet for the next batch"),
    form(handOut, context.element, controls),
    back,
    place,
  );
}

function reportCard() {
  const place = h("div.stack");
  const maker = (text, since) =>
    button(text, async () => {
      fill(place, h("p.quiet", "Writing the report…"));
      const response = await act(`report?${query({ since })}`, null, { place });
      if (response) await save(response);
    });
  return h(
    "section.card",
    h("h2", "The report"),
    h("div.row", maker("Download the report"), maker("Only today's shots", "today")),
    place,
  );
}

function logRow({ time, who, what, values, refused, said }) {
  return h(
    "tr",
    h("td", new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium", hour12: false })),
    h("td.text", who),
    h(
      "td.text",
      h("strong", what),
      refused && h("span.bad", " (refused)"),
      h("p.small", values),
      said.map((text) => h("p.quiet.small", "Said then: ", prose(text))),
    ),
  );
}
