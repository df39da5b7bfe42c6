// The charts below the score table. A chart without data is hidden.

import { computeExtent, computeMean, getUniqueValues, groupBy } from "./collections.js";
import { ACCENT, GREY } from "./colours.js";
import { createNote, formatNumber, getElement, prepareCardContent, setChildren } from "./dom.js";
import { createAxis, createCategoryAxis, escapeHtml, getSeriesStyle, renderChart } from "./plots.js";
import { getMetricTitle, isHigherBetter, parseNumericCell, runMetadata, selectRows } from "./run_data.js";

const MAX_LEGEND_ENTRIES = 14; // with more lines than this, the legend lists only model names
const REFERENCE_LINE = { color: GREY, width: 1.5, dash: "dash" };
const DASH_STYLES = ["solid", "dot", "dash", "dashdot", "longdash"];
const LOG_AXIS = { type: "log", dtick: "D2", tickangle: 0, tickformat: ",~r", minorloglabels: "complete" };

/** Return the entries with the fewest unpredicted cases. Means over fewer folds are not comparable. */
function selectComparableEntries(entries, metric) {
  const scoredEntries = entries
    .map((entry) => ({ ...entry, row: entry.byMetric.get(metric) }))
    .filter(({ row }) => row?.mean);
  const minUnpredictedCount = Math.min(...scoredEntries.map(({ row }) => Number(row.unpredicted)));
  return scoredEntries.filter(({ row }) => Number(row.unpredicted) === minUnpredictedCount);
}

function createScoreAxis(metric, { target, summary }) {
  const direction = isHigherBetter(summary.find((row) => row.metric === metric)) ? "higher" : "lower";
  return createAxis(`mean ${getMetricTitle(metric, target)}, ${direction} is better`, {
    rangemode: "tozero",
  });
}

/** Build one trace per model, input, mask and variant. A model has the same colour in every chart. */
function buildModelTraces(points, getX, describePoint) {
  const models = getUniqueValues(runMetadata.experiments.map((experiment) => experiment.model));
  const lines = groupBy(points, ({ model, input, mask, variant }) =>
    JSON.stringify([model, input, mask, variant]),
  );
  const masks = getUniqueValues(["all", ...runMetadata.experiments.map((experiment) => experiment.mask)]);
  const legendNames = new Set();
  return [...lines.values()].map((line) => {
    const { model, mask } = line[0];
    const name =
      ["all", model].includes(mask) || lines.size > MAX_LEGEND_ENTRIES ? model : `${model} · ${mask}`;
    const style = getSeriesStyle(models.indexOf(model));
    style.line.dash = DASH_STYLES[masks.indexOf(mask) % DASH_STYLES.length];
    if (mask !== "all") style.marker.symbol += "-open";
    line.sort((a, b) => getX(a) - getX(b));
    const showlegend = !legendNames.has(name) && Boolean(legendNames.add(name));
    return {
      ...{ name: escapeHtml(name), legendgroup: name, showlegend, mode: "lines+markers", hoverinfo: "text" },
      ...style,
      x: line.map(getX),
      y: line.map(({ row }) => Number(row.mean)),
      hovertext: line.map(
        (point) => `${escapeHtml(point.name)}<br>${formatNumber(point.row.mean)}<br>${describePoint(point)}`,
      ),
    };
  });
}

export function plotScoreBySize(entries, metric, scope) {
  const points = selectComparableEntries(entries, metric);
  const sizedPoints = points.filter((point) => point.samples);
  const container = prepareCardContent("plot-size", sizedPoints.length);
  if (!sizedPoints.length) return null;
  const traces = buildModelTraces(
    sizedPoints,
    (point) => point.samples,
    (point) => point.shape,
  );
  const shapes = points
    .filter((point) => ["constant", "simulation"].includes(point.type))
    .map(({ model, row }) => ({
      type: "line",
      xref: "paper",
      x0: 0,
      x1: 1,
      y0: Number(row.mean),
      y1: Number(row.mean),
      line: REFERENCE_LINE,
      label: { text: escapeHtml(model), textposition: "end", font: { size: 11 } },
    }));
  return renderChart(container, traces, {
    shapes,
    showlegend: true,
    xaxis: createAxis("samples", LOG_AXIS),
    yaxis: createScoreAxis(metric, scope),
  });
}

export function plotScoreByTime(entries, metric, scope) {
  const getTrainSeconds = (point) => computeMean(point.fits.map((fit) => fit.train_seconds));
  const points = selectComparableEntries(entries, metric).filter(getTrainSeconds);
  const container = prepareCardContent("plot-time", points.length);
  if (!points.length) return null;
  const traces = buildModelTraces(
    points,
    getTrainSeconds,
    (point) => `${formatNumber(getTrainSeconds(point))} s per fit`,
  );
  const xaxis = createAxis("seconds", LOG_AXIS);
  return renderChart(container, traces, { showlegend: true, xaxis, yaxis: createScoreAxis(metric, scope) });
}

export function plotIntervals(entries, metric, scope) {
  const rows = selectComparableEntries(entries, metric)
    .map(({ row }) => row)
    .filter((row) => row.unit_mean);
  const container = prepareCardContent("plot-intervals", rows.length);
  if (!rows.length) return null;
  rows.sort((a, b) => (a.unit_mean - b.unit_mean) * (isHigherBetter(a) ? -1 : 1));
  const [{ unit, units: unitCount }] = rows;
  const intervalNote = rows.some((row) => row.low)
    ? "with its 95% interval. The Comparisons page shows which differences are statistically significant."
    : "without an interval because the sample is too small.";
  setChildren(
    getElement("plot-intervals").querySelector(".note"),
    `This mean weights each ${unit} equally (${unitCount} in total), not each case. The dot is the mean, ${intervalNote}`,
  );
  const getErrorLengths = (bound) =>
    rows.map((row) => (row[bound] ? Math.abs(row[bound] - row.unit_mean) : 0));
  const trace = {
    ...{ mode: "markers", hoverinfo: "text", marker: { color: ACCENT, size: 9 } },
    x: rows.map((row) => Number(row.unit_mean)),
    y: rows.map((_, i) => i),
    error_x: {
      array: getErrorLengths("high"),
      arrayminus: getErrorLengths("low"),
      color: ACCENT,
      thickness: 1.5,
      width: 0,
    },
    hovertext: rows.map(
      (row) => `${formatNumber(row.unit_mean)} (${formatNumber(row.low)} to ${formatNumber(row.high)})`,
    ),
  };
  const yaxis = createCategoryAxis(rows.map((row) => row.experiment));
  return renderChart(container, [trace], {
    height: Math.max(200, 60 + 22 * rows.length),
    xaxis: createScoreAxis(metric, scope),
    yaxis,
  });
}

export function plotAblation(entries, metric, scope) {
  const getSeriesName = ({ base_model, sampling, variant }) =>
    [base_model, sampling, variant].filter(Boolean).join(" · ");
  const ablations = [...groupBy(selectComparableEntries(entries, metric), getSeriesName)].filter(
    ([, steps]) => steps.length > 1,
  );
  const container = prepareCardContent("plot-ablation", ablations.length);
  if (!ablations.length) return null;
  const compareInputCounts = (a, b) =>
    (a.channel_count ?? 0) - (b.channel_count ?? 0) || a.process_count - b.process_count;
  const steps = ablations.flatMap(([, seriesSteps]) => seriesSteps).sort(compareInputCounts);
  const masks = getUniqueValues(steps.map((step) => step.mask));
  const traces = ablations.map(([name, seriesSteps], i) => {
    seriesSteps.sort((a, b) => masks.indexOf(a.mask) - masks.indexOf(b.mask));
    const describePoint = (step) =>
      `${step.channel_count ?? 0} channels, ${step.process ? "with" : "no"} process values`;
    return {
      ...{ name: escapeHtml(name), mode: "lines+markers", hoverinfo: "text", ...getSeriesStyle(i) },
      x: seriesSteps.map((step) => Number(step.row.mean)),
      y: seriesSteps.map((step) => masks.indexOf(step.mask)),
      hovertext: seriesSteps.map(
        (step) => `${escapeHtml(step.name)}<br>${formatNumber(step.row.mean)}<br>${describePoint(step)}`,
      ),
    };
  });
  return renderChart(container, traces, {
    showlegend: true,
    xaxis: createScoreAxis(metric, scope),
    yaxis: createCategoryAxis(masks),
  });
}

export function plotTrainingCurves(experiment, { split }) {
  const curves = [
    ...groupBy(selectRows("curves.csv", { split, experiment }), (row) => `${row.fold}, seed ${row.seed}`),
  ];
  const container = prepareCardContent("plot-curves", selectRows("curves.csv", { split }).length);
  if (!curves.length)
    return setChildren(
      container,
      createNote(`${experiment} has no training curve. Only trained neural networks have one.`),
    );
  const traces = curves.map(([name, rows], i) => ({
    ...{ name: escapeHtml(name), mode: "lines", line: { ...getSeriesStyle(i).line, width: 1.5 } },
    x: rows.map((row) => Number(row.step)),
    y: rows.map((row) => parseNumericCell(row.loss)),
  }));
  const yaxis = createAxis("training loss", { rangemode: "tozero" });
  return renderChart(container, traces, {
    showlegend: curves.length <= 10,
    xaxis: createAxis("step"),
    yaxis,
  });
}

export function plotReliability(experiment, { split, target }) {
  const bins = selectRows("reliability.csv", { split, target, experiment });
  const container = prepareCardContent("plot-reliability", bins.length);
  if (!bins.length) return null;
  // Square-root axes expand the low probabilities, where most nodes are when defects are rare.
  const [x, y] = ["predicted", "observed"].map((columnName) => bins.map((bin) => Math.sqrt(bin[columnName])));
  const ticks = [0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1];
  const axisMax = Math.min(1.03, computeExtent(x, y)[1] * 1.15 + 0.02);
  const sqrtAxis = { tickvals: ticks.map(Math.sqrt), ticktext: ticks.map(String), range: [-0.03, axisMax] };
  const trace = {
    ...{ x, y, mode: "lines+markers", hoverinfo: "text", line: { color: ACCENT, width: 1.5 } },
    marker: { color: ACCENT, size: bins.map((bin) => 6 + 22 * Math.sqrt(bin.share)) },
    hovertext: bins.map(
      (bin) =>
        `predicted ${formatNumber(bin.predicted)}<br>observed ${formatNumber(bin.observed)}<br>${formatNumber(100 * bin.share)}% of nodes`,
    ),
  };
  const shapes = [{ type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line: REFERENCE_LINE, layer: "below" }];
  return renderChart(container, [trace], {
    shapes,
    xaxis: createAxis("predicted probability", sqrtAxis),
    yaxis: createAxis("observed defect fraction", sqrtAxis),
  });
}
