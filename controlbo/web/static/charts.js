// Draws the server's charts with Plotly. Each style has a shape or a dash of its own, beside its colour.
import { h } from "./dom.js";

let library; // loaded on first use, so that the next shot is on the screen before it
const plotly = () =>
  (library ??= new Promise((resolve, reject) => {
    const onerror = () => ((library = null), reject(new Error("The plotting library could not be loaded.")));
    document.head.append(h("script", { src: "plotly/plotly.min.js", onload: () => resolve(window.Plotly), onerror }));
  }));

/** Plotly reads tags and entities in any text. */
const inert = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const short = (text, most = 32) => inert(text.length > most ? `${text.slice(0, most - 1)}…` : text);
const along = (axis, values) =>
  axis.choices
    ? values.map((one) => (one === null ? null : inert(one)))
    : values.map((one) => (typeof one === "number" ? one : null));

function styles(colour, size) {
  const dots = (symbol, color, scale = 1, rim = colour("card")) => ({
    mode: "markers",
    marker: { symbol, color, size: 0.6 * size * scale, line: { color: rim, width: 1 } },
  });
  const line = (color, more) => ({ mode: "lines", line: { color, width: size / 6, ...more } });
  return {
    shots: dots("circle", colour("blue")),
    faint: dots("circle", colour("card"), 0.8, colour("quiet")),
    bounds: dots("triangle-up", colour("blue"), 1.3),
    broke: dots("diamond", colour("orange"), 1.2),
    violations: dots("x", colour("red"), 1.7),
    failed: dots("square-open", colour("quiet"), 1.1),
    best: dots("star", colour("ink"), 2.2),
    next: dots("diamond", colour("orange"), 1.8),
    line: line(colour("blue")),
    steps: line(colour("green"), { shape: "hv" }),
    dashed: line(colour("orange"), { dash: "dash" }),
  };
}

function traces(chart, colour, size) {
  const all = [];
  if (chart.surface) {
    const { name, x, y, z, smooth } = chart.surface;
    const colorbar = { title: { text: short(name), side: "right", font: { size } }, thickness: 12, outlinewidth: 0 };
    // Without a gap, Plotly draws a heat map with an inline style, which the content policy forbids.
    const kind = smooth ? { type: "contour", line: { width: 0 } } : { type: "heatmap", ygap: 1 };
    all.push({ ...kind, name: "", x: along(chart.x, x), y: along(chart.y, y), z, colorscale: "Cividis", colorbar });
  }
  for (const series of chart.series) {
    const trace = {
      name: inert(series.name),
      x: along(chart.x, series.x),
      y: along(chart.y, series.y),
      cliponaxis: false,
    };
    if (series.style !== "band") {
      all.push({ ...trace, ...styles(colour, size)[series.style] });
    } else if (chart.x.choices) {
      const error_y = {
        symmetric: false,
        array: series.high.map((high, i) => high - series.y[i]),
        arrayminus: series.y.map(() => 0),
        color: colour("band"),
        thickness: 12,
        width: 0,
      };
      all.push({ ...trace, mode: "markers", marker: { color: colour("band"), symbol: "line-ew" }, error_y });
    } else {
      const edge = { ...trace, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
      all.push({ ...edge, showlegend: false }, { ...edge, y: series.high, fill: "tonexty", fillcolor: colour("band") });
    }
  }
  return all;
}

function layout(chart, colour, size) {
  const axis = ({ title, log, choices, spans }, values) => ({
    title: { text: short(title), standoff: 10, font: { size } },
    ...(spans && { autorangeoptions: { include: spans } }),
    type: choices ? "category" : log ? "log" : "linear",
    ...(choices && { categoryorder: "array", categoryarray: choices.map(inert) }),
    ...(["shot", "trial", "epoch"].includes(title) && {
      tickformat: "d",
      ...(Math.max(...values) - Math.min(...values) < 8 && { dtick: 1 }),
    }),
    gridcolor: colour("line"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    fixedrange: matchMedia("(pointer: coarse)").matches, // a finger scrolls the page
  });
  const rule = ({ y, name }) => ({
    type: "line",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: y,
    y1: y,
    line: { color: colour(name ? "red" : "quiet"), width: name ? 2 : 1, dash: "dash" },
    name: inert(name),
    showlegend: Boolean(name),
  });
  const legend = chart.series.length + chart.rules.filter((one) => one.name).length > 1;
  return {
    xaxis: axis(
      chart.x,
      chart.series.flatMap((series) => series.x),
    ),
    yaxis: axis(chart.y, []),
    shapes: chart.rules.map(rule),
    showlegend: legend,
    legend: {
      orientation: "h",
      x: 0,
      y: 1,
      yanchor: "bottom",
      title: { text: inert(chart.title) },
      traceorder: "normal",
    },
    font: { family: getComputedStyle(document.body).fontFamily, size, color: colour("ink") },
    // Room for the usual labels, since Plotly draws a chart anew each time that it has to widen a margin.
    margin: { l: 5 * size, r: chart.surface ? 7 * size : size, t: legend ? 2.6 * size : size, b: 4 * size },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    uirevision: JSON.stringify([chart.x, chart.y]), // an update keeps the reader's zoom
  };
}

const resizing = new ResizeObserver((seen) =>
  seen.forEach(({ target }) => target.offsetWidth && target.data && window.Plotly.Plots.resize(target)),
);

/** Makes `container` hold these charts, in the elements that it has already. */
export async function draw(container, charts) {
  if (!charts.length && !container.children.length) return;
  const Plotly = await plotly();
  const style = getComputedStyle(container);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const size = 0.82 * parseFloat(style.fontSize);
  for (const spare of [...container.children].slice(charts.length)) {
    resizing.unobserve(spare);
    Plotly.purge(spare);
    spare.remove();
  }
  while (container.children.length < charts.length)
    resizing.observe(container.appendChild(h("div.chart", { role: "img" })));
  for (const [i, chart] of charts.entries()) {
    const element = container.children[i];
    if (!element) return; // a later call has taken over
    element.ariaLabel = `${chart.surface ? `${chart.surface.name} by ` : ""}${chart.y.title} against ${chart.x.title}`;
    await Plotly.react(element, traces(chart, colour, size), layout(chart, colour, size), {
      displayModeBar: false,
      scrollZoom: false,
      showTips: false,
    });
    await new Promise(setTimeout); // lets keys and clicks through between two charts
  }
}
