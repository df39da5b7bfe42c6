// Recomputes the scores of one case. Must match formrisk/evaluation/metrics/node_metrics.py.

const PROBABILITY_EPSILON = 1e-7;

export const [TRUE_POSITIVE, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_NEGATIVE] = [0, 1, 2, 3];

export function isPositive(label) {
  return label >= 0.5;
}

export function computeNodeBce(truth, probability) {
  const clippedProbability = Math.min(Math.max(probability, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON);
  return -(truth * Math.log(clippedProbability) + (1 - truth) * Math.log1p(-clippedProbability));
}

export function getScoredNodes(mask) {
  return Array.from(mask.keys()).filter((node) => mask[node]);
}

/** Return each node's outcome (TRUE_POSITIVE to TRUE_NEGATIVE) at `cutoff`, or NaN outside the mask. */
export function classifyOutcomes({ truth, prediction, mask }, cutoff) {
  // NumPy compares in the array's dtype, so round `cutoff` to float32 for float32 predictions.
  const threshold = prediction instanceof Float32Array ? Math.fround(cutoff) : cutoff;
  return Float32Array.from(mask, (isScored, node) =>
    isScored ? (prediction[node] >= threshold ? 0 : 2) + (isPositive(truth[node]) ? 0 : 1) : Number.NaN,
  );
}

export function computeIou(outcomes) {
  const counts = [0, 0, 0, 0];
  for (const outcome of outcomes) if (outcome >= 0) counts[outcome]++;
  const union = counts[TRUE_POSITIVE] + counts[FALSE_POSITIVE] + counts[FALSE_NEGATIVE];
  return { counts, iou: union ? counts[TRUE_POSITIVE] / union : null };
}

/** Return the mean binary cross-entropy, and the contributions of defect nodes and healthy nodes. */
export function computeBce({ truth, prediction, mask }) {
  const nodes = getScoredNodes(mask);
  const losses = { defectLoss: 0, healthyLoss: 0 };
  for (const node of nodes) {
    losses[isPositive(truth[node]) ? "defectLoss" : "healthyLoss"] +=
      computeNodeBce(truth[node], prediction[node]) / nodes.length;
  }
  return { ...losses, bce: nodes.length ? losses.defectLoss + losses.healthyLoss : null };
}

/** Return AP, the nodes by descending probability, and one step per tie group that contains a defect. */
export function computeAveragePrecision({ truth, prediction, mask }) {
  const order = getScoredNodes(mask).sort((a, b) => prediction[b] - prediction[a]);
  const positiveCount = order.filter((node) => isPositive(truth[node])).length;
  const steps = [];
  let [truePositiveCount, previousTruePositiveCount, groupStartRank] = [0, 0, 0];
  order.forEach((node, rank) => {
    if (isPositive(truth[node])) truePositiveCount++;
    if (prediction[order[rank + 1]] === prediction[node]) return;
    const [startRecall, endRecall, precision] = [
      previousTruePositiveCount / positiveCount,
      truePositiveCount / positiveCount,
      truePositiveCount / (rank + 1),
    ];
    if (truePositiveCount > previousTruePositiveCount)
      steps.push({
        startRecall,
        endRecall,
        precision,
        probability: prediction[node],
        nodeCount: rank + 1 - groupStartRank,
      });
    [previousTruePositiveCount, groupStartRank] = [truePositiveCount, rank + 1];
  });
  const ap = steps.reduce((sum, step) => sum + (step.endRecall - step.startRecall) * step.precision, 0);
  return { order, positiveCount, steps, ap: positiveCount ? ap : null };
}

/** Return prediction minus truth for every value of every scored node. */
export function computeErrors({ truth, prediction, mask }) {
  const valuesPerNode = truth.length / mask.length;
  return Float64Array.from(truth, (value, i) => prediction[i] - value).filter(
    (_, i) => mask[Math.floor(i / valuesPerNode)],
  );
}
