// Renders the cards that recompute a case's scores from its per-node values.

import { groupBy } from "./collections.js";
import { ACCENT, BLUE, createSwatch, GREY, ORANGE, RED } from "./colours.js";
import {
  createBadge,
  createElement,
  createNote,
  formatCount,
  formatNumber,
  formatWithUnit,
  getElement,
  prepareCardContent,
  setChildren,
} from "./dom.js";
import {
  classifyOutcomes,
  computeAveragePrecision,
  computeBce,
  computeErrors,
  computeIou,
  computeNodeBce,
  FALSE_NEGATIVE,
  FALSE_POSITIVE,
  getScoredNodes,
  TRUE_NEGATIVE,
  TRUE_POSITIVE,
} from "./metrics.js";
import { OUTCOME_CLASSES } from "./node_fields.js";
import { createAxis, renderChart } from "./plots.js";
import { renderRankStrips } from "./rank_strips.js";
import { formatPercent, metricsByName, parseNumericCell } from "./run_data.js";
import { createSortableTable } from "./table.js";

const SCORE_TOLERANCE = 1e-6;
const SMALL_CHART_HEIGHT = 220;

/** Render the explanation cards. `scoreRows` contains the model's scores.csv rows for this case and seed. */
export function explainScores(target, { nodeData, scoreRows, fields }, { cutoff, node }) {
  getElement("measure-binary").hidden = target.kind !== "binary";
  const [errorsContainer, classesContainer] = [
    prepareCardContent("measure-errors", target.kind === "continuous"),
    prepareCardContent("measure-classes", target.kind === "categorical"),
  ];
  if (target.kind === "continuous") return explainErrors(errorsContainer, nodeData, scoreRows, target.unit);
  if (target.kind === "categorical") return explainClasses(classesContainer, fields, target.classes);
  const [confusion, ranking] = [
    computeIou(classifyOutcomes(nodeData, cutoff)),
    computeAveragePrecision(nodeData),
  ];
  explainIou(confusion, scoreRows, cutoff);
  setChildren(
    prepareCardContent("measure-ranks"),
    renderRankStrips(
      nodeData,
      ranking,
      confusion.counts[TRUE_POSITIVE] + confusion.counts[FALSE_POSITIVE],
      node,
    ),
  );
  return Promise.all([
    explainBce(nodeData, scoreRows, node),
    explainAveragePrecision(ranking, scoreRows, confusion.counts),
  ]);
}

function findScoreRow(scoreRows, type) {
  return scoreRows.find((row) => metricsByName.get(row.metric)?.type === type);
}

/** Render the recomputed score `value`, and whether it matches the saved score in `row`. */
function renderScoreComparison(type, value, row, unit = "") {
  const savedValue = parseNumericCell(row?.value);
  const matchesSaved =
    value == null || savedValue == null
      ? value === savedValue
      : Math.abs(value - savedValue) <= SCORE_TOLERANCE;
  const badge = matchesSaved
    ? createBadge("equals the saved score", "real")
    : createBadge(`differs from the saved ${formatNumber(savedValue, 4)}`, "bad");
  const text = value == null ? "undefined" : formatWithUnit(value, unit, 4);
  return createElement(
    "p",
    { class: "result" },
    createElement("b", { "data-metric": type, "data-value": value ?? "" }, text),
    row && badge,
  );
}

/** Lay out a card and return its plot container. The container is reused to avoid a re-render. */
function layOutCard(container, header, formula) {
  const plotContainer = container.querySelector(".plot") ?? createElement("div", { class: "plot" });
  setChildren(container, header, plotContainer, createElement("p", { class: "formula" }, formula));
  return plotContainer;
}

function explainIou({ counts, iou }, scoreRows, cutoff) {
  const row = findScoreRow(scoreRows, "iou");
  const savedCutoff = metricsByName.get(row?.metric)?.cutoff;
  const scoreLine = renderScoreComparison("iou", iou, savedCutoff === cutoff && row);
  if (row && savedCutoff !== cutoff)
    scoreLine.append(createBadge(`saved, at ${savedCutoff}: ${formatNumber(row.value, 4)}`));
  const createCountCell = (outcome) =>
    createElement(
      "td",
      { class: "numeric" },
      createSwatch(OUTCOME_CLASSES[outcome][1], `${OUTCOME_CLASSES[outcome][0]} `),
      createElement("b", {}, formatNumber(counts[outcome])),
    );
  const headerCells = ["", `p ≥ ${cutoff}`, `p < ${cutoff}`].map((text) =>
    createElement("th", { scope: "col", class: "numeric" }, text),
  );
  const union = [FALSE_NEGATIVE, TRUE_POSITIVE, FALSE_POSITIVE];
  const [falseNegatives, truePositives, falsePositives] = union.map((outcome) =>
    formatNumber(counts[outcome]),
  );
  setChildren(
    prepareCardContent("measure-iou"),
    scoreLine,
    createElement(
      "table",
      { class: "confusion" },
      createElement("tr", {}, headerCells),
      createElement(
        "tr",
        {},
        createElement("td", {}, "target defect"),
        createCountCell(TRUE_POSITIVE),
        createCountCell(FALSE_NEGATIVE),
      ),
      createElement(
        "tr",
        {},
        createElement("td", {}, "assumed healthy"),
        createCountCell(FALSE_POSITIVE),
        createCountCell(TRUE_NEGATIVE),
      ),
    ),
    createElement(
      "div",
      { class: "stacked-bar" },
      union.map((outcome) =>
        createElement("span", { style: `flex:${counts[outcome]};background:${OUTCOME_CLASSES[outcome][1]}` }),
      ),
    ),
    createNote("The bar shows TP + FP + FN. IoU is the green fraction."),
    createElement(
      "p",
      { class: "formula" },
      `TP / (TP + FP + FN) = ${truePositives} / (${truePositives} + ${falsePositives} + ${falseNegatives})`,
    ),
  );
}

function explainBce(nodeData, scoreRows, node) {
  const { truth, prediction, mask } = nodeData;
  const { bce, defectLoss, healthyLoss } = computeBce(nodeData);
  const formula = `${formatNumber(defectLoss)} from defect nodes + ${formatNumber(healthyLoss)} from healthy nodes, over ${formatCount(getScoredNodes(mask).length, "node")}`;
  const plotContainer = layOutCard(
    prepareCardContent("measure-bce"),
    renderScoreComparison("bce", bce, findScoreRow(scoreRows, "bce")),
    formula,
  );
  const x = Array.from({ length: 199 }, (_, i) => (i + 1) / 200);
  const createLossTrace = (name, label, color) => ({
    name,
    x,
    y: x.map((p) => computeNodeBce(label, p)),
    mode: "lines",
    line: { color, width: 2 },
    hoverinfo: "x+y",
  });
  const traces = [createLossTrace("if defect", 1, RED), createLossTrace("if healthy", 0, ACCENT)];
  if (mask[node]) {
    const point = {
      x: [prediction[node]],
      y: [computeNodeBce(truth[node], prediction[node])],
      cliponaxis: false,
    };
    traces.push({
      name: `node ${node}`,
      ...point,
      mode: "markers",
      marker: { color: "#18212c", size: 10 },
      hoverinfo: "x+y",
    });
  }
  return renderChart(plotContainer, traces, {
    height: SMALL_CHART_HEIGHT,
    xaxis: createAxis("predicted probability", { range: [0, 1.02] }),
    yaxis: createAxis("loss", { rangemode: "tozero" }),
  });
}

function explainAveragePrecision({ steps, ap, positiveCount }, scoreRows, counts) {
  const tiedSteps = steps.filter((step) => step.nodeCount > 1);
  const formula = positiveCount
    ? `Σ recall increase × precision, over ${formatCount(steps.length, "step")} (${tiedSteps.length} tied)`
    : "AP is undefined because this case has no defect nodes. The case is excluded from the mean AP.";
  const plotContainer = layOutCard(
    prepareCardContent("measure-ap"),
    renderScoreComparison("ap", ap, findScoreRow(scoreRows, "ap")),
    formula,
  );
  plotContainer.hidden = !positiveCount;
  if (!positiveCount) return null;
  const createRectangleTrace = (name, rectangleSteps, fillcolor) => ({
    ...{ name, fillcolor, fill: "toself", mode: "lines", hoverinfo: "skip" },
    line: { color: "#fff", width: steps.length > 60 ? 0 : 0.8, simplify: false },
    x: rectangleSteps.flatMap(({ startRecall, endRecall }) => [
      startRecall,
      startRecall,
      endRecall,
      endRecall,
    ]),
    y: rectangleSteps.flatMap(({ precision }) => [0, precision, precision, 0]),
  });
  const hoverTrace = {
    ...{ mode: "markers", marker: { opacity: 0 }, showlegend: false, hoverinfo: "text" },
    x: steps.map(({ startRecall, endRecall }) => (startRecall + endRecall) / 2),
    y: steps.map((step) => step.precision),
    hovertext: steps.map(
      (step) =>
        `${formatCount(step.nodeCount, "node")} at p = ${formatNumber(step.probability)}<br>${formatNumber(step.endRecall - step.startRecall)} × ${formatNumber(step.precision)}`,
    ),
  };
  const [truePositiveCount, predictedPositiveCount] = [
    counts[TRUE_POSITIVE],
    counts[TRUE_POSITIVE] + counts[FALSE_POSITIVE],
  ];
  const cutoffTrace = {
    name: "cutoff",
    x: [truePositiveCount / positiveCount],
    y: [predictedPositiveCount ? truePositiveCount / predictedPositiveCount : null],
    mode: "markers",
    marker: { color: "#18212c", size: 9 },
    hoverinfo: "x+y",
    cliponaxis: false,
  };
  const traces = [
    createRectangleTrace(
      "one node",
      steps.filter((step) => step.nodeCount === 1),
      "#6fa8dc",
    ),
    createRectangleTrace("tied group", tiedSteps, ORANGE),
    hoverTrace,
    cutoffTrace,
  ];
  return renderChart(plotContainer, traces, {
    height: SMALL_CHART_HEIGHT,
    xaxis: createAxis("recall", { range: [0, 1.02] }),
    yaxis: createAxis("precision", { range: [0, 1.03] }),
  });
}

function explainErrors(container, nodeData, scoreRows, unit) {
  const x = computeErrors(nodeData);
  const mae = x.length ? x.reduce((sum, error) => sum + Math.abs(error), 0) / x.length : null;
  const plotContainer = layOutCard(
    container,
    renderScoreComparison("mae", mae, findScoreRow(scoreRows, "mae"), unit),
    `The mean of |prediction − target| over ${formatCount(x.length, "value")}.`,
  );
  const shapes = [
    { type: "line", yref: "paper", x0: 0, x1: 0, y0: 0, y1: 1, line: { color: GREY, width: 1 } },
  ];
  const xaxis = createAxis(`prediction − target${unit && ` (${unit})`}`);
  return renderChart(plotContainer, [{ type: "histogram", x, nbinsx: 80, marker: { color: BLUE } }], {
    height: SMALL_CHART_HEIGHT,
    shapes,
    xaxis,
    yaxis: createAxis("values"),
  });
}

function explainClasses(container, { truth, output }, classes) {
  const nodes = Array.from(truth.values.keys()).filter((node) => truth.values[node] >= 0);
  const rows = [...groupBy(nodes, (node) => truth.values[node])].map(([trueClass, classNodes]) => {
    const predictedGroups = [...groupBy(classNodes, (node) => output.values[node])].sort(
      (a, b) => b[1].length - a[1].length,
    );
    const misclassifications = predictedGroups
      .filter(([predictedClass]) => predictedClass !== trueClass)
      .map(
        ([predictedClass, predictedNodes]) =>
          `${classes[predictedClass]} (${formatNumber(predictedNodes.length)})`,
      );
    return {
      name: classes[trueClass],
      nodeCount: classNodes.length,
      recall: (new Map(predictedGroups).get(trueClass)?.length ?? 0) / classNodes.length,
      misclassifications,
    };
  });
  const columns = [
    { title: "true class", value: (row) => row.name },
    {
      title: "nodes",
      isNumeric: true,
      value: (row) => row.nodeCount,
      cell: (row) => formatNumber(row.nodeCount),
    },
    {
      title: "recall",
      isNumeric: true,
      value: (row) => row.recall,
      cell: (row) => formatPercent(row.recall),
    },
    { title: "misclassified as", cell: (row) => row.misclassifications.join(", ") },
  ];
  return setChildren(container, createSortableTable("sort_classes", columns, rows));
}
