// Builds the per-node fields of the target, output and comparison views for each target kind.
// A field is {title, values, scale}, with one value per node. NaN is drawn grey.
// `formatValue(node)` and its label `valueLabel` describe the selected node.

import { computeExtent } from "./collections.js";
import {
  BLUE,
  createCategoricalScale,
  createContinuousScale,
  createPaletteScale,
  GREEN,
  getScaleRange,
  ORANGE,
  PURPLE,
  RED,
} from "./colours.js";
import { formatNumber, formatWithUnit } from "./dom.js";
import { classifyOutcomes, computeNodeBce, isPositive } from "./metrics.js";

const MASKED_LABEL = "masked";
export const OUTCOME_CLASSES = [
  ["TP", GREEN, "true positive"],
  ["FP", PURPLE, "false positive"],
  ["FN", ORANGE, "false negative"],
  ["TN", BLUE, "true negative"],
];

/**
 * Build the fields `truth`, `output` and `comparison`, and `loss` for a binary target.
 * `nodeData` is {truth, prediction, mask}. `allModelData` has one per displayed model, for shared scales.
 */
export function buildNodeFields(target, nodeData, allModelData, viewOptions) {
  return {
    binary: buildBinaryFields,
    continuous: buildContinuousFields,
    categorical: buildCategoricalFields,
  }[target.kind](target, nodeData, allModelData, viewOptions);
}

/** Build the field that compares the output field `second` with `first`. */
export function buildDifferenceField(target, first, second) {
  if (target.kind === "categorical") {
    const values = first.values.map((value, node) => Number(value !== second.values[node]));
    return {
      title: "Where the models differ",
      values,
      scale: createCategoricalScale([
        ["agree", BLUE],
        ["differ", PURPLE],
      ]),
    };
  }
  const values = first.values.map((value, node) => second.values[node] - value);
  return {
    title: "This model minus the first model",
    values,
    scale: createContinuousScale("diverging", getScaleRange("diverging", values), target.unit),
  };
}

function mapNodes(mask, getValue) {
  return Float64Array.from(mask, (_, node) => getValue(node));
}

function mapScoredNodes(mask, getValue) {
  return mapNodes(mask, (node) => (mask[node] ? getValue(node) : Number.NaN));
}

function buildClassField(title, values, classes) {
  const formatValue = (node) => classes[values[node]]?.[2] ?? classes[values[node]]?.[0] ?? MASKED_LABEL;
  return {
    title,
    valueLabel: "outcome",
    values,
    scale: createCategoricalScale(classes, MASKED_LABEL),
    formatValue,
  };
}

function buildBinaryFields(_, nodeData, allModelData, { cutoff, stretch }) {
  const { truth, prediction, mask } = nodeData;
  const range = stretch ? computeExtent(...allModelData.map((model) => model.prediction)) : [0, 1];
  const labels = mapScoredNodes(mask, (node) => Number(!isPositive(truth[node])));
  return {
    truth: buildClassField("Target", labels, [
      ["defect", RED],
      ["assumed healthy", BLUE],
    ]),
    output: {
      title: "Predicted probability",
      valueLabel: "probability",
      values: prediction,
      scale: createContinuousScale("probability", range),
      formatValue: (node) => formatNumber(prediction[node], 4),
    },
    comparison: buildClassField(
      `Labels at cutoff ${cutoff}`,
      classifyOutcomes(nodeData, cutoff),
      OUTCOME_CLASSES,
    ),
    loss: {
      valueLabel: "BCE",
      formatValue: (node) =>
        mask[node] ? formatNumber(computeNodeBce(truth[node], prediction[node]), 4) : MASKED_LABEL,
    },
  };
}

function buildContinuousFields(
  { unit, times, components },
  { truth, prediction, mask },
  allModelData,
  { time, component },
) {
  const [timeCount, componentCount] = [times.length || 1, components.length || 1];
  const getScalar = (values, node, timeIndex) => {
    const vector = values.subarray(
      (node * timeCount + timeIndex) * componentCount,
      (node * timeCount + timeIndex + 1) * componentCount,
    );
    return components.length && component == null ? Math.hypot(...vector) : vector[component ?? 0];
  };
  // The colour range covers all time steps, so colours are comparable between them.
  const getValuesAtAllTimes = (values) =>
    Array.from({ length: timeCount }, (_, timeIndex) =>
      mapScoredNodes(mask, (node) => getScalar(values, node, timeIndex)),
    );
  const [low, high] = computeExtent(
    ...getValuesAtAllTimes(truth),
    ...allModelData.flatMap((model) => getValuesAtAllTimes(model.prediction)),
  );
  const scaleName = low < 0 && high > 0 ? "diverging" : "sequential";
  const range = getScaleRange(scaleName, [low, high]);
  const subtractTruth = (values) => values.map((value, i) => value - truth[i]);
  const showsMagnitude = components.length && component == null;
  const errorRange = getScaleRange(
    showsMagnitude ? "probability" : "diverging",
    [0],
    ...allModelData.flatMap((model) => getValuesAtAllTimes(subtractTruth(model.prediction))),
  );
  const buildField = (title, values, scale) => ({
    title,
    valueLabel: title.toLowerCase(),
    values,
    scale,
    formatValue: (node) => formatWithUnit(values[node], unit, 4),
  });
  const error = subtractTruth(prediction);
  return {
    truth: buildField(
      "Target",
      mapScoredNodes(mask, (node) => getScalar(truth, node, time)),
      createContinuousScale(scaleName, range, unit, MASKED_LABEL),
    ),
    output: buildField(
      "Prediction",
      mapNodes(mask, (node) => getScalar(prediction, node, time)),
      createContinuousScale(scaleName, range, unit),
    ),
    comparison: buildField(
      showsMagnitude ? "Error magnitude" : "Error (prediction − target)",
      mapScoredNodes(mask, (node) => getScalar(error, node, time)),
      createContinuousScale(showsMagnitude ? "probability" : "diverging", errorRange, unit, MASKED_LABEL),
    ),
  };
}

function buildCategoricalFields({ classes }, { truth, prediction, mask }) {
  const getProbabilities = (node) => prediction.subarray(node * classes.length, (node + 1) * classes.length);
  const predictedClasses = mapNodes(mask, (node) =>
    getProbabilities(node).indexOf(Math.max(...getProbabilities(node))),
  );
  const isMisclassified = mapScoredNodes(mask, (node) => Number(predictedClasses[node] !== truth[node]));
  const values = mapScoredNodes(mask, (node) => truth[node]);
  return {
    truth: {
      title: "Target",
      values,
      scale: createPaletteScale(classes, MASKED_LABEL),
      formatValue: (node) => classes[values[node]] ?? MASKED_LABEL,
    },
    output: {
      title: "Most probable class",
      valueLabel: "most probable",
      values: predictedClasses,
      scale: createPaletteScale(classes),
      formatValue: (node) =>
        `${classes[predictedClasses[node]]} (${formatNumber(getProbabilities(node)[predictedClasses[node]])})`,
    },
    comparison: buildClassField("Classification result", isMisclassified, [
      ["correct", BLUE],
      ["incorrect", ORANGE],
    ]),
  };
}
