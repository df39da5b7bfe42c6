// The Representations page: the quality table, and each coarse surface next to the scoring grid.

import { CameraController } from "../camera_controller.js";
import { computeExtent } from "../collections.js";
import { BLUE, createCategoricalScale, createContinuousScale } from "../colours.js";
import {
  createBadge,
  createDefinitionList,
  createElement,
  formatNumber,
  formatWithUnit,
  getElement,
  prepareCardContent,
  setChildren,
} from "../dom.js";
import { computeBounds, findNearestPoint, formatPoint, getPoint, transformPoints } from "../geometry.js";
import { addWireframe } from "../input_tensors.js";
import { decodeArrays, loadPack } from "../packs.js";
import {
  formatPercent,
  getMessageText,
  loadGrid,
  parseNumericCell,
  runMetadata,
  selectRows,
} from "../run_data.js";
import { createSortableTable, replaceTables } from "../table.js";
import { buildLink, renderNodeInput, renderSelect, updateParameters } from "../url_state.js";
import { ViewPanel } from "../view_panel.js";

const coarseCamera = new CameraController("coarse_camera");
let coarsePanels = null;

export async function renderRepresentationsPage(toolbar) {
  const design = renderSelect(toolbar, "design", "Design", runMetadata.designs, {
    alwaysVisible: true,
    dependentKeys: ["coarse_node"],
  });
  const availableSamplings = runMetadata.samplings.filter((sampling) => design in sampling.coarse);
  const name = renderSelect(
    toolbar,
    "input",
    "Input",
    availableSamplings.map((candidate) => [
      candidate.name,
      `${candidate.input} ${formatNumber(candidate.size)}`,
    ]),
    { alwaysVisible: true },
  );
  const sampling = availableSamplings.find((candidate) => candidate.name === name);
  const rows = selectRows("quality.csv", { design });
  replaceTables(
    prepareCardContent("dense-to-coarse", rows.length),
    renderQualityTable(rows, availableSamplings, sampling),
  );
  getElement("coarse").hidden = !sampling;
  if (sampling) await renderSurfaces(getElement("coarse"), design, sampling);
}

async function renderSurfaces(card, design, sampling) {
  const [grid, coarse] = await Promise.all([
    loadGrid(design),
    loadPack(`coarse-${sampling.coarse[design]}`).then(decodeArrays),
  ]);
  const xyz = transformPoints(
    grid.xyz,
    runMetadata.cases.find((caseInfo) => caseInfo.design === design).pose,
  );
  coarsePanels ??= [0, 1].map(() => new ViewPanel(card.querySelector(".views"), coarseCamera));
  for (const panel of coarsePanels)
    panel.onSelect = (point) => updateParameters({ coarse_node: findNearestPoint(xyz, point) });
  coarseCamera.addButtons(card.querySelector(".toolbar"));
  const node = renderNodeInput(card.querySelector(".toolbar"), xyz.length / 3, "coarse_node");
  const markers = node == null ? [] : [{ xyz: getPoint(xyz, node), label: node }];
  const commonOptions = { key: [design, sampling.name], bounds: computeBounds(xyz), markers };
  const values = coarse.distance_mm.map((distance, i) => (coarse.covered[i] ? distance : Number.NaN));
  await coarsePanels[0].show({
    ...commonOptions,
    title: "The scoring grid, coloured by its distance from the coarse surface",
    shape: { xyz, faces: grid.faces },
    values,
    scale: createContinuousScale(
      "probability",
      [0, computeExtent(coarse.distance_mm)[1]],
      "mm",
      "not covered: uses the value of the nearest covered node",
    ),
  });
  await coarsePanels[1].show({
    ...commonOptions,
    title: `The surface represented by ${sampling.input} ${formatNumber(sampling.size)}`,
    shape: coarse.faces ? addWireframe(coarse) : { xyz: coarse.xyz, faces: grid.faces },
    values: new Uint8Array(coarse.xyz.length / 3),
    scale: createCategoricalScale([
      [coarse.faces ? "triangles of the graph" : "grid reconstructed from the sample positions", BLUE],
    ]),
  });
  const definitions = node != null && [
    [`node ${node}, in the CAD frame`, formatPoint(getPoint(grid.xyz, node))],
    ["distance", formatWithUnit(coarse.distance_mm[node], "mm")],
    ["covered", coarse.covered[node] ? "yes" : "no"],
  ];
  setChildren(card.querySelector(".readout"), definitions && createDefinitionList(definitions));
}

function renderQualityTable(rows, availableSamplings, selectedSampling) {
  const findSampling = (row) =>
    availableSamplings.find(({ input, size }) => input === row.input && String(size) === row.size);
  const getLabel = (row) => `${row.input} ${formatNumber(row.size)}`;
  const renderNameCell = (row) => [
    createElement(
      findSampling(row) ? "a" : "span",
      { class: "nowrap", href: buildLink({ input: findSampling(row)?.name }) },
      getLabel(row),
    ),
    row.error && [" ", createBadge("failed", "bad", getMessageText(row, "error"))],
  ];
  const metricColumns = [
    ["achieved", "size", "achieved"],
    ["mean", "distance, mm", "surface_distance_mean_mm"],
    ["P95", "distance, mm", "surface_distance_p95_mm"],
    ["max", "distance, mm", "surface_distance_max_mm"],
    ["max gap", "mm", "sample_gap_max_mm"],
    ["area", "change", "area_change", formatPercent],
    ["components", "", "components"],
    ["boundary", "edges", "boundary_edges"],
    ["non-manifold", "edges", "non_manifold_edges"],
    ["mean edge", "mm", "edge_length_mean_mm"],
    ["curvature", "coverage", "curvature_coverage", formatPercent],
    ["grid", "coverage", "grid_coverage", formatPercent],
    ["memory", "kB", "bytes", (bytes) => formatNumber(bytes == null ? null : bytes / 1000)],
    ["forward", "ms", "forward_ms"],
  ].map(([title, subtitle, columnName, formatValue = formatNumber]) => {
    const getValue = (row) => parseNumericCell(row[columnName]);
    return { title, subtitle, isNumeric: true, value: getValue, cell: (row) => formatValue(getValue(row)) };
  });
  const qualifiesColumn = rows.some((row) => row.qualifies) && {
    title: "qualifies",
    cell: (row) => ({ true: "yes", false: "no" })[row.qualifies],
  };
  const columns = [
    { title: "input", value: getLabel, cell: renderNameCell },
    ...metricColumns,
    qualifiesColumn,
  ].filter(Boolean);
  return createSortableTable(
    "sort_quality",
    columns,
    rows,
    (row) => selectedSampling && findSampling(row) === selectedSampling,
  );
}
