// The Scores page: the table of all experiments, and its charts.

import { groupBy } from "../collections.js";
import {
  createBadge,
  createElement,
  createNote,
  formatNumber,
  getElement,
  prepareCardContent,
  setChildren,
} from "../dom.js";
import {
  getMetricTitle,
  getTargetName,
  isBestRow,
  isHigherBetter,
  metricsByName,
  parseNumericCell,
  renderExperimentSelect,
  renderMetricSelect,
  renderScopeControls,
  runMetadata,
} from "../run_data.js";
import {
  plotAblation,
  plotIntervals,
  plotReliability,
  plotScoreBySize,
  plotScoreByTime,
  plotTrainingCurves,
} from "../score_plots.js";
import { createSortableTable, replaceTables } from "../table.js";
import { buildLink, renderSelect } from "../url_state.js";

const UNFINISHED_STATES = {
  failed: ["failed", "bad"],
  pending: ["pending", "warn"],
  skipped: ["unavailable", ""],
};

export async function renderScoresPage(toolbar) {
  const scope = renderScopeControls(toolbar);
  const entries = buildScoreEntries(scope);
  const masks = [...groupBy(entries, (entry) => entry.mask).keys()];
  const mask = renderSelect(toolbar, "mask", "Channel mask", [["", "every mask"], ...masks]);
  const visibleEntries = entries.filter((entry) => !mask || entry.mask === mask);

  // Experiments trained on different target variants are ranked in separate tables.
  const variantGroups = [...groupBy(visibleEntries, (entry) => entry.variant).values()];
  const createHeading = ({ variant }) =>
    createElement("h3", {}, variant ? `Trained for ${variant.replaceAll("+", " and ")}` : "Not scored");
  replaceTables(
    prepareCardContent("score-table"),
    variantGroups.map((group) => [
      variantGroups.length > 1 && createHeading(group[0]),
      renderScoreTable(group, scope),
    ]),
    createScopeNote(scope),
  );

  const glossaryMetrics = scope.metrics
    .map((name) => metricsByName.get(name))
    .filter((metricInfo) => metricInfo?.description);
  setChildren(
    getElement("glossary"),
    glossaryMetrics.map(({ label, description }) =>
      createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, description)),
    ),
  );

  const metric = renderMetricSelect(getElement("plot-controls"), scope);
  const experiment = renderExperimentSelect(getElement("model-controls"), scope);
  await Promise.all([
    plotScoreBySize(visibleEntries, metric, scope),
    plotScoreByTime(visibleEntries, metric, scope),
    plotIntervals(visibleEntries, metric, scope),
    plotAblation(entries, metric, scope),
    plotTrainingCurves(experiment, scope),
    plotReliability(experiment, scope),
  ]);
}

/** Return every experiment on `target`, scored or not, with its fits and its summary rows by metric. */
function buildScoreEntries({ split, target, summary }) {
  const rowsByExperiment = groupBy(summary, (row) => row.experiment);
  const fitsByExperiment = groupBy(
    runMetadata.fits.filter((fit) => fit.split === split),
    (fit) => fit.experiment,
  );
  return runMetadata.experiments
    .filter(({ name, targets }) => rowsByExperiment.has(name) || targets.includes(getTargetName(target)))
    .map((experiment) => {
      const summaryRows = rowsByExperiment.get(experiment.name) ?? [];
      const { variant = "", parameters = "" } = summaryRows[0] ?? {};
      const byMetric = new Map(summaryRows.map((row) => [row.metric, row]));
      return {
        ...experiment,
        variant,
        parameters,
        byMetric,
        fits: fitsByExperiment.get(experiment.name) ?? [],
      };
    });
}

function renderScoreTable(entries, scope) {
  const renderNameCell = (entry) => [
    createElement(
      "a",
      { class: "nowrap", href: buildLink({ page: "cases", experiment: entry.name }) },
      entry.name,
    ),
    createElement(
      "small",
      {},
      [entry.type, entry.parameters && `${formatNumber(entry.parameters)} params`]
        .filter(Boolean)
        .join(" · "),
    ),
    createStateBadges(entry),
  ];
  const renderInputCell = (entry) => [
    createElement(
      "span",
      { class: "nowrap" },
      entry.input ? `${entry.input} ${formatNumber(entry.size)}` : "none",
    ),
    createElement("small", { class: "nowrap" }, entry.shape),
  ];
  const columns = [
    { title: "experiment", value: (entry) => entry.name, cell: renderNameCell },
    { title: "input size", subtitle: "tensor", value: (entry) => entry.samples ?? 0, cell: renderInputCell },
    ...scope.metrics.map((metric) => createMetricColumn(entries, metric, scope.target)),
  ];
  return createSortableTable("sort", columns, entries);
}

function createMetricColumn(entries, metric, target) {
  const rows = entries.map((entry) => entry.byMetric.get(metric)).filter(Boolean);
  const renderCell = (entry) => {
    const row = entry.byMetric.get(metric);
    if (!row) return "–";
    const caseCount = Number(row.valid) + Number(row.undefined) + Number(row.unpredicted);
    return [
      isBestRow(row) ? createElement("b", { class: "best" }, formatNumber(row.mean)) : formatNumber(row.mean),
      createElement(
        "small",
        {},
        row.mean && `${formatNumber(row.min, 2)}–${formatNumber(row.max, 2)} · `,
        `${row.valid}/${caseCount}`,
      ),
    ];
  };
  return {
    title: getMetricTitle(metric, target),
    subtitle: `${isHigherBetter(rows[0]) ? "higher" : "lower"} is better`,
    descending: isHigherBetter(rows[0]),
    isNumeric: true,
    value: (entry) => parseNumericCell(entry.byMetric.get(metric)?.mean),
    cell: renderCell,
  };
}

function createStateBadges({ fits, byMetric }) {
  const badges = [...groupBy(fits, (fit) => fit.state)]
    .filter(([state]) => state !== "done")
    .map(([state, stateFits]) => {
      const [label, variant] = UNFINISHED_STATES[state];
      return createBadge(
        stateFits.length < fits.length ? `${label}: ${stateFits.length} of ${fits.length} fits` : label,
        variant,
        stateFits[0].reason,
      );
    });
  const hasUnpredictedCases = !byMetric.size || [...byMetric.values()].some((row) => Number(row.unpredicted));
  return badges.length || !hasUnpredictedCases
    ? badges
    : createBadge(byMetric.size ? "unavailable in some folds" : "unavailable");
}

function createScopeNote({ summary }) {
  const apRow = summary.find(
    (row) => metricsByName.get(row.metric)?.type === "ap" && row.prevalence && !Number(row.unpredicted),
  );

  const { excluded_ng, excluded_ok, excluded_other } = summary[0];
  return createNote(
    apRow &&
      `A random ranking has an expected AP of about ${formatNumber(apRow.prevalence)}, the fraction of nodes that are defective. `,

    `Excluded cases: ${excluded_ng} NG, ${excluded_ok} OK`,
    Number(excluded_other) ? ` and ${excluded_other} with no status.` : ".",
  );
}
