// Builds elements. A string only ever becomes a text node, so users' text stays text.

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.quiet.small", { title: "…" }, "text")`. The properties may be left out, and so may any falsy child. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...nodes(children));
  return element;
}

export const byId = (id) => document.getElementById(id);

/** Changes only what differs, so that an update costs neither the focus, a selection nor a scroll position. */
export function fill(element, ...children) {
  const wanted = nodes(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const present = [...element.childNodes];
  wanted.forEach((node, i) => (present[i] ? update(present[i], node) : element.append(node)));
  for (const spare of present.slice(wanted.length)) spare.remove();
}

function update(old, now) {
  if (old.nodeName !== now.nodeName || !(now instanceof Element) || now.matches("input, select")) {
    if (!old.isEqualNode(now)) old.replaceWith(now);
    return;
  }
  for (const { name } of [...old.attributes]) if (!now.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of now.attributes) {
    if (name === "style")
      old.style.cssText = now.style.cssText; // the content policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = now.onclick;
  fill(old, [...now.childNodes]);
}

/** Ends once some of an element is on the screen. */
export const onceInView = (element) =>
  new Promise((resolve) => {
    new IntersectionObserver((seen, observer) => {
      if (!seen.some((one) => one.isIntersecting)) return;
      observer.disconnect();
      resolve();
    }).observe(element);
  });

/** Orders elements that hold state of their own, such as what someone has typed. */
export function arrange(element, children) {
  for (const child of [...element.children]) if (!children.includes(child)) child.remove();
  children.forEach(
    (child, i) => element.children[i] === child || element.insertBefore(child, element.children[i] ?? null),
  );
}

/** It ignores a double click's second click, and all clicks while its action is under way. */
export function button(text, action, style = "") {
  const element = h(`button${style}`, { type: "button" }, text);
  const guarded = once(action);
  element.onclick = (event) => event.detail < 2 && guarded();
  return element;
}

export function form(action, ...children) {
  const guarded = once(action);
  const onsubmit = (event) => (event.preventDefault(), guarded());
  return h("form.stack", { onsubmit, autocomplete: "off" }, children);
}

function once(action) {
  let busy = false;
  return async () => {
    if (busy) return;
    busy = true;
    try {
      await action();
    } finally {
      busy = false;
    }
  };
}

export const field = (label, input, style = "") => h(`label${style}`, label, input);
export const choice = (label, input) => h("label.choice", input, label);

/** Never type="number" or a slider: a wheel or a scrolling finger changes those. */
export const numberInput = (value = "") => h("input.number", { value, spellcheck: false });

/** Gives the texts of the filled inputs by name. Only the server reads them as values. */
export const typed = (pairs) =>
  Object.fromEntries(pairs.map(([name, input]) => [name, input.value.trim()]).filter(([, text]) => text));

/** A hidden input, whose click lets a person choose a file. The same file can be chosen again. */
export function filePicker(onFile) {
  const picker = h("input", { type: "file", hidden: true });
  picker.onchange = () => {
    const [file] = picker.files;
    picker.value = "";
    if (file) onFile(file);
  };
  return picker;
}

export const timeInput = () => h("input", { type: "datetime-local", step: 1 });

/** With its zone, since the server's may differ from the browser's. */
export const timeOf = (input) => (input.value ? new Date(input.value).toISOString() : null);

export function select(options, value) {
  const all = value === undefined || options.includes(value) ? options : [...options, value];
  const element = h(
    "select",
    all.map((option) => h("option", { value: String(option) }, String(option))),
  );
  if (value !== undefined) element.value = String(value);
  return element;
}

export const inputFor = (declared, value) => (declared.choices ? select(declared.choices, value) : numberInput(value));

export const facts = (list) =>
  h(
    "dl.facts",
    list.map(({ name, value, detail }) => h("div", h("dt", name), h("dd.value", value), detail && h("dd", detail))),
  );

export const table = (headers, rows, style = "") =>
  h(
    "div.scroll",
    h(
      `table${style}`,
      headers &&
        h(
          "thead",
          h(
            "tr",
            headers.map((one) => (one instanceof Node ? one : h("th", one))),
          ),
        ),
      h("tbody", rows),
    ),
  );
