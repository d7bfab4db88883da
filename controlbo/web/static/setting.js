// A trial's setting, with its change from the last one. Any value can be changed, to ask "what if".
import { get, query } from "./api.js";
import { fill, h, inputFor, table } from "./dom.js";
import { brief, change, exact, heading, named, valueOf } from "./format.js";

const NUDGES = 50; // from one end of a range to the other, where a parameter has no step

export function settingEditor(trial, state, onEdit) {
  const names = [...new Set([...state.parameters.map(({ name }) => name), ...Object.keys(trial.parameters)])];
  const rows = names
    .filter((name) => Object.hasOwn(trial.parameters, name) || named(state.parameters, name).when)
    .map((name) => row(name, valueOf(trial.parameters, name) ?? "", state, onEdit));
  return {
    element:
      rows.length > 0 &&
      table(
        ["Parameter", "Setting", "From last", h("th.place", "In its range")],
        rows.map((one) => one.element),
        ".setting",
      ),
    /** Only the values that differ from the proposal, as they were typed. */
    changes: () =>
      Object.fromEntries(rows.filter((one) => one.edited()).map((one) => [one.name, one.input.value.trim()])),
    /** The whole setting, once the server has read it. What it has not read stays text. */
    setting: async () => Object.fromEntries(await Promise.all(rows.map((one) => one.entry()))),
    inputs: rows.map((one) => [`setting ${one.heading}`, one.input]),
    update: (now) => rows.forEach((one) => one.update(now)),
    reset: (setting) => rows.forEach((one) => one.reset(valueOf(setting, one.name))),
  };
}

const condition = ({ when }) => when && h("div.quiet.small", `only when ${when}`);

function row(name, proposed, state, onEdit) {
  let [declared, last] = [named(state.parameters, name) ?? { name }];
  const input = Object.assign(inputFor(declared, proposed), { ariaLabel: name, oninput: () => (redraw(), onEdit()) });
  // By text, the value that it stands for, or null if the server cannot read it.
  const values = new Map((declared.choices ?? []).concat(proposed).map((value) => [String(value), value]));
  const readings = new Map(); // by text, the requests that are under way
  const present = () => values.get(input.value.trim()) ?? undefined;
  const edited = () => present() !== proposed;
  const nudger = (sign, text, verb) =>
    !declared.choices &&
    h("button", { type: "button", tabIndex: -1, ariaLabel: `${verb} ${name}`, onclick: () => nudge(sign) }, text);
  const [moved, place, was] = [h("td.change"), h("td.place"), h("div.quiet.small")];
  const stepper = h(
    "div.stepper",
    nudger(-1, "−", "Lower"),
    input,
    nudger(1, "+", "Raise"),
    h("span.quiet", declared.unit),
  );
  const level = declared.level && h("span.quiet.small", declared.level === "upper" ? " leader" : " follower");
  const element = h(
    "tr",
    h("th", { scope: "row" }, name, level, condition(declared), was),
    h("td", stepper),
    moved,
    place,
  );

  /** Gives the value of what is typed. That is undefined if the server did not answer. */
  async function read() {
    const text = input.value.trim();
    if (!values.has(text) && !readings.has(text)) readings.set(text, ask(text));
    await readings.get(text);
    return values.get(text);
  }

  async function ask(text) {
    const value = await get(`reading?${query({ name, text })}`).catch(() => undefined);
    readings.delete(text);
    if (value === undefined) return; // the next update asks again
    values.set(text, value);
    redraw();
    if (value === proposed) onEdit();
  }

  function set(value) {
    values.set(String(value), value);
    input.value = value;
    input.oninput();
  }

  async function nudge(sign) {
    await read();
    if (!values.has(input.value.trim())) return;
    const { low, high, step, log } = declared;
    const now = [present(), proposed, low].find((value) => typeof value === "number");
    const stride = step ?? Number(((log ? now * Math.log(high / low) : high - low) / NUDGES).toPrecision(1));
    const next = Number((now + sign * stride).toPrecision(12));
    set(step && (next < low || next > high) ? now : Math.min(Math.max(next, low), high));
  }

  // A click sets a value, and so does a mouse that drags. A finger that drags scrolls the page.
  function point(event) {
    const { low, high, step, log } = declared;
    if (low === undefined) return;
    const box = place.firstChild.getBoundingClientRect();
    const share = Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
    const value = log ? low * (high / low) ** share : low + share * (high - low);
    const grain = 10 ** Math.floor(Math.log10((log ? value : high - low) / 100));
    const steps = step && Math.min(Math.round((value - low) / step), Math.floor((high - low) / step + 1e-9));
    const rounded = Number((step ? low + step * steps : grain * Math.round(value / grain)).toPrecision(12));
    set(Math.min(Math.max(rounded, low), high));
  }
  place.onclick = point;
  place.onpointerdown = (event) =>
    void (event.pointerType === "mouse" && !event.button && place.setPointerCapture(event.pointerId));
  place.onpointermove = (event) =>
    void (event.pointerType === "mouse" && place.hasPointerCapture(event.pointerId) && point(event));

  function redraw() {
    read();
    element.classList.toggle("edited", edited());
    const respelled = present() !== undefined && exact(present()) !== input.value.trim();
    fill(
      was,
      edited() && `proposed: ${exact(proposed) || "none"}`,
      edited() && respelled && `, read as: ${exact(present())}`,
    );
    fill(moved, present() !== "" && change(present(), last));
    if (declared.low === undefined || present() === "") return fill(place);
    const scale = declared.log ? Math.log : Number;
    const mark = (style, value, title) => {
      const share = (scale(value) - scale(declared.low)) / (scale(declared.high) - scale(declared.low));
      const dot = h(`span${style}`, { title: `${title}: ${value}` });
      dot.style.left = `${100 * Math.min(Math.max(share, 0), 1)}%`;
      return Number.isFinite(share) && dot;
    };
    const ends = h("div.ends", h("span", brief(declared.low)), h("span", brief(declared.high)));
    fill(place, h("div.track", mark(".last", last, "last"), mark("", present(), "next")), ends);
  }

  return {
    name,
    input,
    element,
    edited,
    heading: heading(declared),
    async entry() {
      const text = input.value.trim();
      return [name, (await read()) ?? text];
    },
    update(now) {
      [declared, last] = [named(now.parameters, name) ?? declared, valueOf(now.previous, name)];
      redraw();
    },
    reset(value = proposed) {
      values.set(String(value), value);
      input.value = String(value);
      redraw();
    },
  };
}
