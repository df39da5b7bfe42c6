// Access to the run's metadata and embedded tables, and the controls that several pages share.

import { computeMean, getUniqueValues, groupBy, indexByName, memoize } from "./collections.js";
import { createBadge, createElement, getElement, setChildren } from "./dom.js";
import { decodeArrays, loadPack, parseJson } from "./packs.js";
import { getOrCreateControl, renderSelect } from "./url_state.js";

export const runMetadata = parseJson(getElement("metadata").textContent);
export const casesByName = indexByName(runMetadata.cases);
export const targetsByName = indexByName(runMetadata.targets);
export const metricsByName = indexByName(runMetadata.metrics);
export const experimentsByName = indexByName(runMetadata.experiments);
export const samplingsByName = indexByName(runMetadata.samplings);

const getEmbeddedTables = memoize(() => JSON.parse(getElement("tables").textContent));

/** Return the rows of the bundle's CSV file `tableName`, run-length decoded. Cells are strings. */
export const getTableRows = memoize((tableName) => {
  const rows = [];
  for (const [columnName, runs] of Object.entries(getEmbeddedTables()[tableName] ?? {})) {
    let rowIndex = 0;
    for (const run of runs) {
      const [cell, count] = typeof run === "string" ? [run, 1] : run;
      for (const end = rowIndex + count; rowIndex < end; rowIndex++) {
        rows[rowIndex] ??= {};
        rows[rowIndex][columnName] = cell;
      }
    }
  }
  return rows;
});

export function parseNumericCell(cell) {
  return cell == null || cell === "" ? null : Number(cell);
}

export function selectRows(tableName, filter) {
  const conditions = Object.entries(filter);
  return getTableRows(tableName).filter((row) =>
    conditions.every(([columnName, cell]) => row[columnName] === cell),
  );
}

/** Return experiment -> case -> row, with `values` by metric. Seeds are averaged as in summary.csv. */
export const getCaseScores = memoize((split, target, region) => {
  const byExperiment = groupBy(selectRows("scores.csv", { split, target, region }), (row) => row.experiment);
  const aggregateByCase = (rows) =>
    new Map(
      [...groupBy(rows, (row) => row.case)].map(([name, caseRows]) => [name, aggregateCaseScores(caseRows)]),
    );
  return new Map([...byExperiment].map(([experiment, rows]) => [experiment, aggregateByCase(rows)]));
}, 8);

function aggregateCaseScores(rows) {
  const unscoredRow = rows.find((row) => row.note);
  const averageSeeds = (metricRows) =>
    unscoredRow ? null : computeMean(metricRows.map((row) => parseNumericCell(row.value)));
  const values = new Map(
    [...groupBy(rows, (row) => row.metric)].map(([metric, metricRows]) => [metric, averageSeeds(metricRows)]),
  );
  return { ...(unscoredRow ?? rows[0]), rows, values };
}

const getBestRows = memoize(
  () => new Set(runMetadata.best_rows.map((index) => getTableRows("summary.csv")[index])),
);

/** Return whether a summary.csv row has the best mean, as decided by `find_best_rows` in Python. */
export function isBestRow(row) {
  return getBestRows().has(row);
}

/** Return the text for the code of a message cell, or the stored text if the cell has no code. */
export function getMessageText(row, column) {
  const code = row[`${column}_code`];
  return code ? runMetadata.messages[code + row[`${column}_parameters`]] : row[column];
}

export function isHigherBetter(row) {
  return row?.higher_is_better === "true";
}

export function getMetricTitle(metric, target) {
  const { label, in_target_unit } = metricsByName.get(metric) ?? { label: metric };
  const { unit } = targetsByName.get(target);
  return unit && in_target_unit ? `${label} (${unit})` : label;
}

/** Render the split, target and region selects with their evidence badges, and return the selection. */
export function renderScopeControls(toolbar, { showRegions = true } = {}) {
  const getColumnValues = (columnName, filter) =>
    getUniqueValues(selectRows("summary.csv", filter).map((row) => row[columnName]));
  const split = renderSelect(toolbar, "split", "Split", getColumnValues("split", {}), {
    alwaysVisible: true,
  });
  const target = renderSelect(toolbar, "target", "Target", getColumnValues("target", { split }), {
    alwaysVisible: true,
  });
  const regionOptions = getColumnValues("region", { split, target }).map((name) => [
    name,
    name || "whole part",
  ]);
  const region = showRegions ? renderSelect(toolbar, "region", "Region", regionOptions) : "";
  const summary = selectRows("summary.csv", { split, target, region });
  const grades = getUniqueValues(summary.flatMap((row) => row.evidence.split("+")));
  const notes = [
    ...grades.map(createEvidenceBadge),
    runMetadata.split_notes[split] &&
      createBadge(
        runMetadata.split_notes[split],
        runMetadata.split_scopes[split] === "repeated_production" ? "warn" : "",
      ),
  ];
  setChildren(
    getOrCreateControl(toolbar, "evidence", () => createElement("div", { class: "evidence" })),
    notes,
  );
  return { split, target, region, summary, metrics: getUniqueValues(summary.map((row) => row.metric)) };
}

function createEvidenceBadge(grade) {
  return createBadge(runMetadata.labels[grade], grade === "synthetic" ? "synthetic" : "real");
}

export function renderMetricSelect(toolbar, scope) {
  const options = scope.metrics.map((metric) => [metric, getMetricTitle(metric, scope.target)]);
  return renderSelect(toolbar, "metric", "Metric", options, {
    defaultValue: targetsByName.get(scope.target).metric,
    alwaysVisible: true,
  });
}

export function renderExperimentSelect(
  toolbar,
  scope,
  names = getUniqueValues(scope.summary.map((row) => row.experiment)),
) {
  const primaryMetricRows = scope.summary.filter(
    (row) => row.metric === targetsByName.get(scope.target).metric,
  );
  return renderSelect(toolbar, "experiment", "Model", names, {
    defaultValue: primaryMetricRows.find(isBestRow)?.experiment,
    alwaysVisible: true,
  });
}

export function getCaseLabel(name) {
  return [name, casesByName.get(name).status, casesByName.get(name).design].filter(Boolean).join(" · ");
}

/** Create a badge that states why a scores.csv row has no value. */
export function createMissingScoreBadge(row) {
  const keys = ["split", "fold", "experiment", "seed"];
  const state = runMetadata.fits.find((fit) => keys.every((key) => String(fit[key]) === row[key]))?.state;
  const variant = { failed: "bad", pending: "warn" }[state];
  return createBadge(variant ? state : "unavailable", variant, getMessageText(row, "note"));
}

/** Format `fraction` as a percentage. Values between 0 and 1 are never rounded to 0% or 100%. */
export function formatPercent(fraction) {
  if (parseNumericCell(fraction) == null) return "–";
  const rounded = Number((100 * fraction).toFixed(1));
  if (rounded === 100 && fraction < 1 - 1e-9) return ">99.9%";
  return rounded === 0 && fraction > 1e-9 ? "<0.1%" : `${rounded}%`;
}

export function loadCasePack(name) {
  return loadPack(`case-${runMetadata.cases.indexOf(casesByName.get(name))}`);
}

/** Load the scoring grid of `design`, in the CAD frame. */
export async function loadGrid(design) {
  return decodeArrays(await loadPack(`design-${runMetadata.designs.indexOf(design)}`));
}

// Returns "defect" for the output "defect.thinning".
export function getTargetName(outputName) {
  return outputName.split(".")[0];
}
