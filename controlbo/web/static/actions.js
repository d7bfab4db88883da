// Sends an operator's request, asks first where it matters, and says how it went.
import { Refusal, get, request, warningsOf } from "./api.js";
import { button, byId, fill, form, h } from "./dom.js";
import { alerts, prose } from "./remedies.js";

const SHOWN_FOR = 4000; // ms, of good news
const OVERDUE = 5000; // ms, after which a write is said to be unconfirmed
const NO_ANSWER_YET = "⚠ The server has not answered yet, so this is not confirmed. The page keeps waiting.";

/** A warning or an error stays until it is closed, or if it `lapses`, until something else has been recorded. */
export function announce(text, style = ".done", lapses = true) {
  const message = h(`div.alert${style}`, h("span", prose(text)));
  if (style === ".done") setTimeout(() => message.remove(), SHOWN_FOR);
  else message.append(button("Close", () => message.remove()));
  if (style !== ".done" && lapses)
    get("recorded").then(
      (recorded) => (message.recorded = recorded),
      () => {},
    );
  [...byId("messages").children].find((old) => old.textContent === message.textContent)?.remove();
  byId("messages").append(message);
  return message;
}

export function dropLapsed({ recorded }) {
  for (const message of [...byId("messages").children]) if (message.recorded < recorded) message.remove();
}

export function announceWarnings(response) {
  for (const warning of warningsOf(response)) announce(`⚠ ${warning}`, "");
}

/**
 * Gives the response, or null once it has shown why there is none: in `place` if that is given.
 * A refusal that the caller `handles` is not shown. A `patient` request may take long.
 */
export async function act(path, body, { done, place, warnings = true, handles, patient } = {}) {
  let notice;
  const timer = body && !patient && setTimeout(() => (notice = announce(NO_ANSWER_YET, "", false)), OVERDUE);
  try {
    const response = await request(path, body);
    if (place) fill(place);
    if (warnings) announceWarnings(response);
    if (done) announce(`✓ ${done}`);
    return response;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (handles?.(error)) return null;
    if (place?.isConnected) fill(place, h("p.alert.danger", { role: "alert" }, prose(error.message)));
    else announce(error.message, ".danger", !error.unanswered);
    return null;
  } finally {
    clearTimeout(timer);
    notice?.remove();
  }
}

/**
 * Shows `content` as it is now, whatever happens behind it, and gives whether the operator agreed.
 * The focus starts on a field or on Cancel, so a key that is held down confirms nothing.
 * It covers the page but not its top, so Stop and a violation stay within reach.
 * With `attempt`, the dialog stays, with all that was typed, until that gives something.
 * It cannot be agreed to until its fields make it `allowed`.
 */
export function confirm(title, content, verb, { style = ".primary", attempt = () => true, allowed = () => true } = {}) {
  return new Promise((resolve) => {
    const place = h("div.stack");
    const agree = h(`button${style}`, { onclick: (event) => event.detail < 2, disabled: !allowed() }, verb);
    const buttons = h(
      "div.row.buttons",
      button("Cancel", () => dialog.close()),
      agree,
    );
    const submit = async () => (await attempt(place)) && dialog.close("agreed");
    const dialog = h("dialog", { ariaLabel: title }, form(submit, h("h2", title), content, place, buttons));
    dialog.onchange = () => (agree.disabled = !allowed());
    const scrim = h("div.scrim", dialog);
    dialog.onkeydown = (event) => !(event.repeat && event.key === "Enter");
    const opener = document.activeElement;
    dialog.onclose = () => {
      scrim.remove();
      byId("stage").lastElementChild.inert = false;
      opener?.focus({ preventScroll: true });
      resolve(dialog.returnValue === "agreed");
    };
    byId("stage").lastElementChild.inert = true;
    byId("stage").append(scrim);
    dialog.show();
  });
}

addEventListener("keydown", ({ key }) => {
  if (key === "Escape") byId("stage").lastElementChild.querySelector("dialog")?.close();
});

/** Asks about values that look like slips. A result is never held up because that question could not be put. */
export async function meantAsTyped(values, shot, dataset) {
  const doubts = await request("doubts", { values, shot, dataset }).then(
    (response) => response.json(),
    () => [],
  );
  return !doubts.length || confirm("Is that right?", alerts(doubts), "Yes, as typed");
}
