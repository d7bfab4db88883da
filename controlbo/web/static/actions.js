// Sends an operator's request, asks first where it matters, and says how it went.
import { Refusal, request, warningsOf } from "./api.js";
import { button, byId, fill, form, h } from "./dom.js";

const SHOWN_FOR = 4000; // ms, of good news. Warnings and errors stay until they are closed
const OVERDUE = 5000; // ms, after which a write is said to be unconfirmed
const NO_ANSWER_YET = "⚠ The server has not answered yet, so this is not confirmed. The page keeps waiting.";

export function announce(text, style = ".done") {
  const message = h(`div.alert${style}`, h("span", text));
  if (style === ".done") setTimeout(() => message.remove(), SHOWN_FOR);
  else message.append(button("Close", () => message.remove()));
  [...byId("messages").children].find((old) => old.textContent === message.textContent)?.remove();
  byId("messages").append(message);
  return message;
}

export function announceWarnings(response) {
  for (const warning of warningsOf(response)) announce(`⚠ ${warning}`, "");
}

/**
 * Gives the response, or null once it has shown why there is none: in `place` if that is given.
 * A refusal that the caller `handles` is not shown.
 */
export async function act(path, body, { done, place, warnings = true, handles } = {}) {
  let notice;
  const timer = body && setTimeout(() => (notice = announce(NO_ANSWER_YET, "")), OVERDUE);
  try {
    const response = await request(path, body);
    if (place) fill(place);
    if (warnings) announceWarnings(response);
    if (done) announce(`✓ ${done}`);
    return response;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (handles?.(error)) return null;
    if (place?.isConnected) fill(place, h("p.alert.danger", { role: "alert" }, error.message));
    else announce(error.message, ".danger");
    return null;
  } finally {
    clearTimeout(timer);
    notice?.remove();
  }
}

/**
 * Shows `content` as it is now, whatever happens behind it, and gives whether the operator agreed.
 * The focus starts on a field or on Cancel, so a key that is held down confirms nothing.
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
    dialog.onkeydown = (event) => !(event.repeat && event.key === "Enter");
    dialog.onclose = () => (dialog.remove(), resolve(dialog.returnValue === "agreed"));
    document.body.append(dialog);
    dialog.showModal();
  });
}
