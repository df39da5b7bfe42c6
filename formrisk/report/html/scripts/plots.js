// 2-D charts, and lazy loading of plotly.js.
import { PALETTE } from "./colours.js";
import { createElement, getElement, setChildren } from "./dom.js";

const MARKER_SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "x", "star"];
const AXIS_DEFAULTS = {
  gridcolor: "#edf0f3",
  linecolor: "#c3cad3",
  zeroline: false,
  automargin: true,
  fixedrange: true,
};

// A card becomes wider when the adjacent card is hidden, so its chart must be resized.
const chartResizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const width = target.clientWidth;
    if (width && target.layout && target.layout.width !== width) loadPlotly().relayout(target, { width });
  }
});

export function loadPlotly() {
  if (!window.Plotly) document.head.append(createElement("script", {}, getElement("plotly").textContent));
  return window.Plotly;
}

/** Escape `text` for Plotly, which parses HTML tags in labels. Required for all user-provided names. */
export function escapeHtml(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Return the style of series `index`. Series differ in both colour and marker symbol. */
export function getSeriesStyle(index) {
  const color = PALETTE[index % 10];
  return {
    marker: { color, size: 9, symbol: MARKER_SYMBOLS[index % MARKER_SYMBOLS.length] },
    line: { color, width: 2 },
  };
}

export function createAxis(title, overrides = {}) {
  return {
    ...AXIS_DEFAULTS,
    title: { text: escapeHtml(title), standoff: 8, font: { size: 12 } },
    ...overrides,
  };
}

/** Create a vertical axis with one tick per name, the first at the top. */
export function createCategoryAxis(names) {
  const tickvals = names.map((_, row) => row);
  return createAxis("", { tickvals, ticktext: names.map(escapeHtml), range: [names.length - 0.5, -0.5] });
}

/** Render `traces` in the chart element of `container`, which is created on first use. */
export function renderChart(container, traces, { height = 320, ...layout }) {
  const element =
    container.querySelector(".chart") ??
    setChildren(container, createElement("div", { class: "chart" })).firstChild;
  chartResizeObserver.observe(element);
  // The legend is above the plot area, so add height for its extra rows.
  const legendEntryCount = layout.showlegend
    ? traces.filter((trace) => trace.showlegend !== false).length
    : 0;
  const defaultLayout = {
    height: height + 29 * Math.floor(legendEntryCount / 4),
    width: element.clientWidth,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: "#414b58" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c3cad3", font: { color: "#18212c" } },
    hovermode: "closest",
    dragmode: false,
  };
  const renderKey = JSON.stringify([traces, defaultLayout, layout]);
  if (element.renderKey === renderKey) return Promise.resolve();
  element.renderKey = renderKey;
  return loadPlotly().react(
    element,
    traces,
    { ...defaultLayout, ...layout },
    { displayModeBar: false, showTips: false },
  );
}
