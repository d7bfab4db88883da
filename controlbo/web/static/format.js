// Numbers and trials in words.

/** A setting is shown with every digit, since someone may have to dial it in. */
export const exact = (value) => String(value ?? "");

export function brief(value, digits = 4) {
  if (typeof value !== "number") return exact(value);
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e9)) return Number(value.toPrecision(digits)).toExponential();
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

export const withUnit = (text, declared) => (declared?.unit ? `${text} ${declared.unit}` : text);
export const heading = (declared) => (declared.unit ? `${declared.name} (${declared.unit})` : declared.name);
export const named = (list, name) => list.find((one) => one.name === name);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Without what every JavaScript object inherits, since a parameter may be named "constructor". */
export const valueOf = (values, name) => (values && Object.hasOwn(values, name) ? values[name] : undefined);

export function change(value, last) {
  if (value === undefined || last === undefined) return "";
  if (value === last) return "same";
  if (typeof value !== "number" || typeof last !== "number") return `was ${last}`;
  const gap = value - last;
  return `${gap > 0 ? "▲ +" : "▼ −"}${brief(Math.abs(gap))}`;
}

export const assignments = (values, declared, digits = 12) =>
  Object.entries(values)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name} = ${withUnit(brief(value, digits), named(declared, name))}`)
    .join(", ");
