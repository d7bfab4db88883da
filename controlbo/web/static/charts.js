// Shows the server's pictures of charts. A point that stands for a shot or a setting can be picked.
import { get, latest, query } from "./api.js";
import { fill, h, onceInView } from "./dom.js";

const INCH = (0.82 * 72) / 9.5; // in ems, so that a chart's type is a little smaller than the page's
const REACH = 18; // px, from the pointer to a point
const RETRY = 2000; // ms

let queue = Promise.resolve(); // one at a time, so that pictures cannot take every connection
const resizing = new ResizeObserver((seen) => seen.forEach(({ target }) => target.refresh()));

export const shotLink = (dataset, shot) => `#${new URLSearchParams({ tab: "shot", dataset, shot })}`;

function chartElement() {
  const [image, ring, tip] = [h("img"), h("span.ring", { hidden: true }), h("span.tip", { hidden: true })];
  const element = h("div.chart", { points: [] }, image, ring, tip);
  let shown;

  element.refresh = latest(async () => {
    await onceInView(element);
    const inch = INCH * parseFloat(getComputedStyle(element).fontSize);
    const size = (pixels, least, most) => Math.min(Math.max(Math.round((5 * pixels) / inch) / 5, least), most);
    const [width, height] = [size(element.offsetWidth, 2, 30), size(element.offsetHeight, 1, 15)];
    const { key, alt } = element.chart;
    const path = `pictures/${key}?${query({ width, height, dark: Boolean(element.closest("#wall")) })}`;
    if (path === shown) return;
    element.ariaBusy = "true";
    const found = await (queue = queue.then(() => get(path).catch(() => null)));
    if (!found) return void setTimeout(element.refresh, RETRY);
    [shown, image.src, image.alt, element.points, element.ariaBusy] = [path, found.image, alt, found.points, "false"];
  });

  function nearest({ clientX, clientY }) {
    const box = image.getBoundingClientRect();
    const gap = ({ x, y }) => Math.hypot(box.left + x * box.width - clientX, box.top + y * box.height - clientY);
    const found = element.points.reduce((best, one) => (gap(one) <= gap(best) ? one : best), element.points[0]);
    return found && gap(found) <= REACH ? found : null;
  }

  element.onpointermove = element.onpointerleave = (event) => {
    const point = event.type === "pointermove" && nearest(event);
    ring.hidden = tip.hidden = !point;
    element.classList.toggle("pointing", Boolean(point));
    if (!point) return;
    Object.assign(ring.style, { left: `${100 * point.x}%`, top: `${100 * point.y}%` });
    const which = Array.isArray(point.link) ? `Shot ${point.link[1]} of ${point.link[0]}: ` : "";
    fill(tip, `${which}${point.label} (${point.kind})`);
  };
  element.onclick = (event) => {
    const point = nearest(event);
    if (point) element.follow(point.link);
  };
  resizing.observe(element);
  return element;
}

/** Makes `container` hold these charts, in the elements that it has already. `follow` takes a picked point's link. */
export function draw(container, charts, follow) {
  for (const spare of [...container.children].slice(charts.length)) {
    resizing.unobserve(spare);
    spare.remove();
  }
  charts.forEach((chart, i) => {
    const element = container.children[i] ?? container.appendChild(chartElement());
    Object.assign(element, { chart, follow }).classList.toggle("wide", chart.wide);
    element.refresh();
  });
}
