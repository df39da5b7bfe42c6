// Bar strips of a case's nodes sorted by probability: one for all nodes and one for the top nodes.
import { ACCENT, RED } from "./colours.js";
import { createElement, formatNumber } from "./dom.js";
import { isPositive } from "./metrics.js";
import { updateParameters } from "./url_state.js";

const [STRIP_WIDTH, STRIP_HEIGHT, BAR_HEIGHT] = [2400, 192, 146];

/** Render the strips. `predictedPositiveCount` is the number of nodes at or above the cutoff. */
export function renderRankStrips(nodeData, { order, positiveCount }, predictedPositiveCount, selectedNode) {
  const topNodeCount = Math.max(100, 3 * positiveCount);
  const nodeCounts = topNodeCount < order.length / 2 ? [order.length, topNodeCount] : [order.length];
  return nodeCounts.map((nodeCount) => {
    const nodes = order.slice(0, nodeCount);
    const endLabels = [nodes[0], nodes.at(-1)].map(
      (node) => `p = ${formatNumber(nodeData.prediction[node])}`,
    );
    const labels = [
      endLabels[0],
      `${nodeCount < order.length ? "the first" : "all"} ${formatNumber(nodeCount)} scored nodes`,
      endLabels[1],
    ];
    return [
      renderRankStrip(nodeData, nodes, predictedPositiveCount, selectedNode),
      createElement(
        "div",
        { class: "ticks" },
        labels.map((text) => createElement("span", {}, text)),
      ),
    ];
  });
}

function renderRankStrip({ truth, prediction }, nodes, predictedPositiveCount, selectedNode) {
  const onclick = ({ offsetX, target }) =>
    updateParameters({ node: nodes[Math.floor((offsetX / target.clientWidth) * nodes.length)] });
  const label = "Probabilities from highest to lowest, with the target's defect nodes marked below";
  const canvas = createElement("canvas", {
    class: "strip",
    width: STRIP_WIDTH,
    height: STRIP_HEIGHT,
    role: "img",
    "aria-label": label,
    onclick,
  });
  const context = canvas.getContext("2d");
  const fillRectangle = (fillStyle, ...rectangle) =>
    Object.assign(context, { fillStyle }).fillRect(...rectangle);
  const barPitch = STRIP_WIDTH / nodes.length;
  const barWidth = barPitch > 6 ? barPitch - 1.5 : Math.max(barPitch + 0.5, 1);
  fillRectangle("#f0f2f5", 0, 0, STRIP_WIDTH, BAR_HEIGHT);
  fillRectangle("#f0f2f5", 0, BAR_HEIGHT + 8, STRIP_WIDTH, STRIP_HEIGHT);
  nodes.forEach((node, rank) => {
    const height = Math.max(1, prediction[node] * BAR_HEIGHT);
    fillRectangle(
      rank < predictedPositiveCount ? ACCENT : "#86b8e6",
      rank * barPitch,
      BAR_HEIGHT - height,
      barWidth,
      height,
    );
    if (isPositive(truth[node]))
      fillRectangle(RED, rank * barPitch, BAR_HEIGHT + 8, Math.max(barWidth, 2), STRIP_HEIGHT);
  });
  for (const [rank, text, labelY] of [
    [predictedPositiveCount, "cutoff", 26],
    [nodes.includes(selectedNode) ? nodes.indexOf(selectedNode) + 0.5 : -1, `node ${selectedNode}`, 56],
  ]) {
    if (rank < 0 || rank > nodes.length) continue;
    const isNearRightEdge = rank > 0.9 * nodes.length;
    fillRectangle("#18212c", rank * barPitch - 1, 0, 2, STRIP_HEIGHT);
    Object.assign(context, { font: "23px sans-serif", textAlign: isNearRightEdge ? "right" : "left" });
    const labelX = rank * barPitch + (isNearRightEdge ? -10 : 10);
    Object.assign(context, { strokeStyle: "#f0f2f5", lineWidth: 6, lineJoin: "round" }).strokeText(
      text,
      labelX,
      labelY,
    );
    context.fillText(text, labelX, labelY);
  }
  return canvas;
}
