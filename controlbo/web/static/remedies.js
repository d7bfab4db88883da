// Puts the page's own controls into the server's messages, which name their remedies as Python does.
import { button, h } from "./dom.js";

let remedies = new Map(); // by name: its words, and its control
let controls = {};

export const knowRemedies = (table) => void (remedies = new Map(Object.entries(table)));
export const offerControls = (table) => void (controls = table);

export function prose(text) {
  return String(text ?? "")
    .split(/(`[^`]+`)/)
    .map((piece) => {
      if (!remedies.has(piece)) return piece;
      const [words, control] = remedies.get(piece);
      const usable = control && document.body.classList.contains("operator");
      return usable ? button(words, controls[control], ".remedy") : `“${words}”`;
    });
}

export const alerts = (texts, style = "") => texts.map((text) => h(`p.alert${style}`, "⚠ ", prose(text)));
