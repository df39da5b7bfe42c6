// The case page: input, target, output and comparison for one held-out case and one or two models.

import { CameraController } from "../camera_controller.js";
import { getUniqueValues } from "../collections.js";
import {
  createDefinitionList,
  createElement,
  createNote,
  formatNumber,
  getElement,
  setChildren,
} from "../dom.js";
import { computeBounds, findNearestPoint, formatPoint, getPoint, transformPoints } from "../geometry.js";
import { isImageLike } from "../input_tensors.js";
import { showInput } from "../input_view.js";
import { classifyOutcomes, computeIou } from "../metrics.js";
import { buildDifferenceField, buildNodeFields } from "../node_fields.js";
import { decodeArray } from "../packs.js";
import { createDownloadButton } from "../prediction_export.js";
import { renderProcessConditions } from "../process_conditions.js";
import {
  casesByName,
  experimentsByName,
  getCaseLabel,
  getCaseScores,
  getMetricTitle,
  getTargetName,
  loadCasePack,
  loadGrid,
  renderExperimentSelect,
  renderScopeControls,
  runMetadata,
  samplingsByName,
  targetsByName,
} from "../run_data.js";
import { explainScores } from "../score_explanations.js";
import {
  getOrCreateControl,
  getParameter,
  renderNodeInput,
  renderSelect,
  renderToggle,
  updateParameters,
} from "../url_state.js";
import { ViewPanel } from "../view_panel.js";

const caseCamera = new CameraController("camera");
const panelsByModel = [];
let displayedXyz = null;

export async function renderCasePage(toolbar) {
  const selection = renderCaseControls(toolbar);
  getElement("case-body").hidden = !selection;
  getElement("case-absent").hidden = Boolean(selection);
  if (!selection) return;
  const { target, name, rows } = selection;
  const [pack, grid] = await Promise.all([loadCasePack(name), loadGrid(casesByName.get(name).design)]);
  const models = await Promise.all(rows.map((row) => loadModel(row, pack, target)));
  const viewOptions = renderViewControls(getElement("case-tools"), target, models, grid.xyz.length / 3);

  // Inputs are sampled in the machine frame, so the grid is transformed to that frame.
  displayedXyz = transformPoints(grid.xyz, casesByName.get(name).pose);
  const selectedPoint = viewOptions.node == null ? null : getPoint(displayedXyz, viewOptions.node);
  const shape = { xyz: displayedXyz, faces: grid.faces };
  const scene = {
    key: name,
    pack,
    shape,
    bounds: computeBounds(displayedXyz),
    selectedPoint,
    showInputIn3d: viewOptions.showInputIn3d,
  };
  for (const model of models)
    model.fields = buildNodeFields(
      target,
      model.nodeData,
      models.map((otherModel) => otherModel.nodeData),
      viewOptions,
    );

  getElement("case-second").hidden = models.length < 2;
  for (const [i, model] of models.entries())
    model.input = await renderModelRow(i, models, target, scene, viewOptions);
  setChildren(
    getElement("case-node"),
    selectedPoint && renderNodeDetails(models, getPoint(grid.xyz, viewOptions.node), viewOptions.node),
  );
  renderProcessConditions(pack, models[0].experiment, models[0].fitColumns);
  await explainScores(target, models[0], viewOptions);
}

/** Render the selects. Return the target, case name and score rows per model, or null without predictions. */
function renderCaseControls(toolbar) {
  const scope = renderScopeControls(toolbar, { regions: false });
  const getPredictedRows = (scoresByCase) =>
    [...scoresByCase.values()].flatMap((score) => score.rows).filter((row) => !row.note);
  const rowsByExperiment = new Map(
    [...getCaseScores(scope.split, scope.target, "")].map(([name, scoresByCase]) => [
      name,
      getPredictedRows(scoresByCase),
    ]),
  );
  const experimentNames = [...rowsByExperiment.keys()].filter((name) => rowsByExperiment.get(name).length);
  const experiment = renderExperimentSelect(toolbar, scope, experimentNames);
  if (!experiment) return null;
  const predictedCases = new Set(rowsByExperiment.get(experiment).map((row) => row.case));
  const caseNames = [...casesByName.keys()].filter((caseName) => predictedCases.has(caseName));
  const defaultValue = caseNames.find((caseName) => casesByName.get(caseName).status === "NG");
  const name = renderSelect(
    toolbar,
    "case",
    "Case",
    caseNames.map((caseName) => [caseName, getCaseLabel(caseName)]),
    { defaultValue, alwaysVisible: true, dependentKeys: ["node"] },
  );
  const getCaseRows = (model) => rowsByExperiment.get(model).filter((row) => row.case === name);
  const otherExperiments = experimentNames.filter(
    (other) => other !== experiment && getCaseRows(other).length,
  );
  const versus = renderSelect(toolbar, "versus", "Compare with", [
    ["", "no other model"],
    ...otherExperiments,
  ]);
  const seed = renderSelect(
    toolbar,
    "seed",
    "Seed",
    getUniqueValues(getCaseRows(experiment).map((row) => row.seed)),
  );
  const rows = [experiment, versus].filter(Boolean).map((model) => {
    const modelRows = getCaseRows(model);
    const displayedSeed = modelRows.some((row) => row.seed === seed) ? seed : modelRows[0].seed;
    return modelRows.filter((row) => row.seed === displayedSeed);
  });
  return { target: targetsByName.get(scope.target), name, rows };
}

async function loadModel(scoreRows, pack, target) {
  const [{ split, fold, experiment, seed }] = scoreRows;
  const matchesFit = (candidate) =>
    candidate.split === split &&
    candidate.fold === fold &&
    candidate.experiment === experiment &&
    String(candidate.seed) === seed;
  const packedPrediction = pack.predictions.find(matchesFit)?.outputs[target.name];
  if (!packedPrediction)
    throw new Error("This prediction is missing from the bundle. Run formrisk verify on the bundle.");
  const [truth, mask, prediction] = await Promise.all(
    [pack.targets[target.name], pack.targets[`${target.name}_mask`], packedPrediction].map(decodeArray),
  );
  const fitColumns = runMetadata.columns[runMetadata.fits.find(matchesFit).columns];
  return {
    scoreRows,
    fitColumns,
    experiment: experimentsByName.get(experiment),
    nodeData: { truth, mask, prediction },
    key: [split, experiment, seed],
  };
}

function renderViewControls(toolbar, target, models, nodeCount) {
  caseCamera.addButtons(toolbar);
  const buttons = getOrCreateControl(toolbar, "toggles", () => createElement("div", { class: "buttons" }));
  const viewOptions = {
    large: renderToggle(buttons, "large", "Larger"),
    stretch: renderToggle(buttons, "stretch", "Stretch colours"),
    showInputIn3d: renderToggle(buttons, "on_part", "Input in 3-D"),
    node: renderNodeInput(toolbar, nodeCount),
  };
  buttons.children.stretch.hidden = target.kind !== "binary";
  buttons.children.on_part.hidden = !models.some(({ experiment }) =>
    isImageLike(samplingsByName.get(experiment.sampling) ?? {}),
  );
  const timeOptions = target.times.map((seconds, i) => [i, `${formatNumber(seconds)} s`]);
  const time = Number(
    renderSelect(toolbar, "time", "Time", timeOptions, { defaultValue: String(timeOptions.length - 1) }),
  );
  const component = renderSelect(toolbar, "component", "Component", [
    ["", "magnitude"],
    ...target.components.map((componentName, i) => [i, componentName]),
  ]);
  return {
    ...viewOptions,
    time,
    component: component ? Number(component) : null,
    cutoff: renderCutoffSliders(
      [toolbar, getElement("measure-cutoff")],
      target.kind === "binary" && models[0].nodeData,
    ),
  };
}

/** Render a cutoff slider with its IoU in each toolbar (hidden without `nodeData`), and return the cutoff. */
function renderCutoffSliders(toolbars, nodeData) {
  const requestedCutoff = Number.parseFloat(getParameter("cutoff"));
  const cutoff =
    requestedCutoff >= 0 && requestedCutoff <= 1
      ? requestedCutoff
      : (runMetadata.metrics.find(({ type }) => type === "iou")?.cutoff ?? 0.5);
  const oninput = (event) => updateParameters({ cutoff: event.target.value });
  const createSlider = () =>
    createElement("input", { type: "range", name: "cutoff", min: 0, max: 1, step: 0.005, oninput });
  const outputText =
    nodeData && `${cutoff} → IoU ${formatNumber(computeIou(classifyOutcomes(nodeData, cutoff)).iou)}`;
  for (const toolbar of toolbars) {
    const field = getOrCreateControl(toolbar, "cutoff", () =>
      createElement("label", { class: "cutoff" }, "Cutoff", createSlider(), createElement("output")),
    );
    field.querySelector("input").value = cutoff;
    setChildren(field.lastChild, outputText);
    field.hidden = !nodeData;
  }
  return cutoff;
}

/** Render one model's row of views, and return its input value at the selected node. */
async function renderModelRow(index, models, target, scene, viewOptions) {
  const row = getElement(index ? "case-second" : "case-first");
  const onSelect = (point) => updateParameters({ node: findNearestPoint(displayedXyz, point) });
  panelsByModel[index] ??= Array.from(
    { length: 4 },
    () => new ViewPanel(row.querySelector(".views"), caseCamera, onSelect),
  );
  row.querySelector(".views").classList.toggle("large", viewOptions.large);
  const { experiment, fitColumns, scoreRows, fields } = models[index];
  const renderScore = (scoreRow) =>
    createElement(
      "span",
      { class: "note" },
      `${getMetricTitle(scoreRow.metric, target.name)} `,
      createElement("b", {}, formatNumber(scoreRow.value)),
    );
  setChildren(
    row.querySelector(".model-line"),
    createElement("h3", {}, experiment.name),
    scoreRows.slice(0, 4).map(renderScore),
    createNote(`fold: ${scoreRows[0].fold}`),
    createDownloadButton(scoreRows[0], "Download predictions (JSON)", "link align-end"),
  );

  const [inputPanel, ...panels] = panelsByModel[index];
  const referenceField = index
    ? buildDifferenceField(target, models[0].fields.output, fields.output)
    : { ...fields.truth, title: `Target (${scoreRows[0].evidence})` };
  const note = index ? "" : casesByName.get(scene.key).sources[getTargetName(target.name)];
  const markers = scene.selectedPoint ? [{ xyz: scene.selectedPoint, label: viewOptions.node }] : [];
  const caseKey = [scene.key, target.name, viewOptions.time, viewOptions.component];
  const modelsKey = [caseKey, models.map((model) => model.key)];
  const views = [
    { ...referenceField, note, key: index || target.kind === "continuous" ? modelsKey : caseKey },
    { ...fields.output, note: fitColumns?.calibration[target.name], key: [modelsKey, viewOptions.stretch] },
    { ...fields.comparison, key: [modelsKey, viewOptions.cutoff] },
  ];
  const inputValue = await showInput(inputPanel, experiment, fitColumns, scene);
  for (const [i, panelView] of views.entries())
    await panels[i].show({ ...panelView, shape: scene.shape, bounds: scene.bounds, markers });
  return inputValue;
}

function renderNodeDetails(models, point, node) {
  const nodeDefinitions = [
    [`node ${node}, in the CAD frame`, formatPoint(point)],
    ["target", models[0].fields.truth.formatValue(node)],
  ];
  const getModelDefinitions = ({ fields, input }) => [
    ...[fields.output, fields.loss, fields.comparison]
      .filter(Boolean)
      .map((field) => [field.valueLabel, field.formatValue(node)]),
    input,
  ];
  if (models.length === 1)
    return createDefinitionList([...nodeDefinitions, ...getModelDefinitions(models[0])]);
  return [
    createDefinitionList(nodeDefinitions),
    models.map((model) =>
      createDefinitionList([["model", model.experiment.name], ...getModelDefinitions(model)]),
    ),
  ];
}
