// The cases page: each model's best and worst cases, and the scores of every case.

import { computeExtent, getUniqueValues } from "../collections.js";
import { createContinuousScale } from "../colours.js";
import {
  createBadge,
  createElement,
  createNote,
  formatCount,
  formatNumber,
  getElement,
  prepareCardContent,
} from "../dom.js";
import { createDownloadButton } from "../prediction_export.js";
import {
  createMissingScoreBadge,
  formatPercent,
  getCaseScores,
  getMetricTitle,
  isHigherBetter,
  parseNumericCell,
  renderExperimentSelect,
  renderMetricSelect,
  renderScopeControls,
  runMetadata,
} from "../run_data.js";
import { createSortableTable, replaceTables } from "../table.js";
import { buildLink, renderSelect, scheduleRender } from "../url_state.js";

const MAX_VISIBLE_TIES = 5;

getElement("matrix")?.addEventListener("toggle", scheduleRender);

export async function renderCasesPage(toolbar) {
  const scope = renderScopeControls(toolbar);
  const metric = renderMetricSelect(toolbar, scope);
  const scores = getCaseScores(scope.split, scope.target, scope.region);
  const statuses = getUniqueValues(
    [...scores.values()].flatMap((scoresByCase) => [...scoresByCase.values()].map((row) => row.status)),
  );
  const filters = [...["NG", "OK"].filter((candidate) => statuses.includes(candidate)), ["all", "all cases"]];
  const status = renderSelect(toolbar, "status", "Rank among", filters, {
    defaultValue: statuses.includes("NG") ? "NG" : "all",
  });
  const higherIsBetter = isHigherBetter(scope.summary.find((row) => row.metric === metric));
  const title = getMetricTitle(metric, scope.target);

  replaceTables(
    prepareCardContent("extremes"),
    renderExtremesTable(scores, metric, title, status, higherIsBetter),
  );
  const experiment = renderExperimentSelect(getElement("eligible-controls"), scope);
  replaceTables(
    prepareCardContent("eligible"),
    renderEligibleCasesTable(sortByCaseOrder(scores.get(experiment)), scope),
  );
  replaceTables(
    prepareCardContent("matrix"),
    getElement("matrix").open && renderScoreMatrix(scores, metric, title, higherIsBetter),
  );
}

function sortByCaseOrder(scoresByCase) {
  return runMetadata.cases.map(({ name }) => scoresByCase.get(name)).filter(Boolean);
}

function createCaseLink(row, text = row.case) {
  const parameters = { page: "case", experiment: row.experiment, case: row.case, node: null };
  return createElement("a", { href: buildLink(parameters) }, text);
}

function renderExtremesTable(scores, metric, title, status, higherIsBetter) {
  const models = [...scores].map(([name, scoresByCase]) => {
    const filteredRows = [...scoresByCase.values()].filter(
      (row) => status === "all" || row.status === status,
    );
    const rankedRows = filteredRows.filter((row) => row.values.get(metric) != null);
    const scoreRange = computeExtent(rankedRows.map((row) => row.values.get(metric)));
    const [worst, best] = rankedRows.length ? (higherIsBetter ? scoreRange : scoreRange.reverse()) : [];
    return { name, filteredRows, rankedRows, best, worst };
  });
  const renderExtremeCases = (model, extreme) => {
    const tiedRows = model.rankedRows.filter((row) => row.values.get(metric) === model[extreme]);
    if (!tiedRows.length)
      return model.filteredRows.find((row) => row.note)
        ? createMissingScoreBadge(model.filteredRows.find((row) => row.note))
        : "undefined";
    const links = tiedRows.map((row) => [createCaseLink(row), " "]);
    if (tiedRows.length === 1) return [links, createElement("span", { class: "note" }, tiedRows[0].design)];
    const overflow =
      tiedRows.length > MAX_VISIBLE_TIES &&
      createElement("details", {}, createElement("summary", {}, "more "), links.slice(MAX_VISIBLE_TIES));
    return [createBadge(`${tiedRows.length} tied`), " ", links.slice(0, MAX_VISIBLE_TIES), overflow];
  };
  const columns = [
    { title: "experiment", value: (model) => model.name },
    ...["best", "worst"].flatMap((extreme) => [
      {
        title: `${extreme} ${title}`,
        isNumeric: true,
        descending: higherIsBetter,
        value: (model) => model[extreme],
        cell: (model) => formatNumber(model[extreme]),
      },
      { title: `${extreme} case`, cell: (model) => renderExtremeCases(model, extreme) },
    ]),
    {
      title: "cases ranked",
      isNumeric: true,
      cell: (model) => `${model.rankedRows.length} of ${model.filteredRows.length}`,
    },
  ];
  return createSortableTable("sort_extremes", columns, models);
}

function renderEligibleCasesTable(rows, scope) {
  const createNumericColumn = (title, getValue, formatValue = formatNumber) => ({
    title,
    value: getValue,
    isNumeric: true,
    cell: (row) => formatValue(getValue(row)),
  });
  const columns = [
    { title: "case", value: (row) => row.case, cell: (row) => (row.note ? row.case : createCaseLink(row)) },
    ...["status", "design", "fold"].map((title) => ({ title, value: (row) => row[title] })),
    createNumericColumn("scored nodes", (row) => parseNumericCell(row.nodes)),
    rows.some((row) => row.prevalence) &&
      createNumericColumn("defective", (row) => parseNumericCell(row.prevalence), formatPercent),
    ...scope.metrics.map((metric) =>
      createNumericColumn(getMetricTitle(metric, scope.target), (row) => row.values.get(metric)),
    ),
    {
      title: "source",
      cell: (row) => (row.note ? createMissingScoreBadge(row) : createDownloadButton(row, "JSON", "link")),
    },
  ];
  const countStatus = (status) => rows.filter((row) => row.status === status).length;
  const seedCount = getUniqueValues(rows[0].rows.map((row) => row.seed)).length;
  return [
    createSortableTable("sort_cases", columns.filter(Boolean), rows),
    createNote(
      `${formatCount(rows.length, "case")}: ${countStatus("NG")} NG and ${countStatus("OK")} OK.`,
      seedCount > 1 && ` Each score is the mean of ${seedCount} seeds.`,
    ),
  ];
}

function renderScoreMatrix(scores, metric, title, higherIsBetter) {
  const allRows = [...scores.values()].flatMap((scoresByCase) => [...scoresByCase.values()]);
  const sign = higherIsBetter ? 1 : -1;
  const tintScale = createContinuousScale(
    "tint",
    computeExtent(allRows.map((row) => sign * (row.values.get(metric) ?? Number.NaN))),
  );
  const columns = [...scores].map(([name, scoresByCase]) => {
    const getValue = (row) => scoresByCase.get(row.case)?.values.get(metric);
    const renderCell = (row) =>
      scoresByCase.has(row.case) && !scoresByCase.get(row.case).note
        ? createCaseLink(scoresByCase.get(row.case), formatNumber(getValue(row), 2))
        : "no fit";
    const getStyle = (row) =>
      getValue(row) != null && `background:${tintScale.getColour(sign * getValue(row))}`;
    return {
      title: name,
      isNumeric: true,
      descending: higherIsBetter,
      value: getValue,
      cell: renderCell,
      style: getStyle,
    };
  });
  const caseColumns = ["case", "status"].map((columnName) => ({
    title: columnName,
    value: (row) => row[columnName],
  }));
  const rows = sortByCaseOrder(new Map(allRows.map((row) => [row.case, row])));
  return [
    createNote(`${title}. Darker is better.`),
    createSortableTable("sort_matrix", [...caseColumns, ...columns], rows),
  ];
}
