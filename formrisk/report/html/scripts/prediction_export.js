// Exports the saved predictions of one case as a JSON file.
import { createElement, downloadJson } from "./dom.js";
import { decodeArrays, toNestedArrays } from "./packs.js";
import { loadCasePack, loadGrid } from "./run_data.js";

/** Create a button that downloads all seeds and outputs, unrounded, for the scores.csv `row`. */
export function createDownloadButton(row, label, className = null) {
  const onclick = async () =>
    downloadJson(`${row.case} ${row.experiment}.json`, await loadSavedPredictions(row));
  return createElement("button", { type: "button", class: className, name: "download", onclick }, label);
}

async function loadSavedPredictions({ case: caseName, design, status, split, fold, experiment, evidence }) {
  const [pack, grid] = await Promise.all([loadCasePack(caseName), loadGrid(design)]);
  const predictions = pack.predictions.filter(
    (prediction) => prediction.split === split && prediction.experiment === experiment,
  );
  const decodePrediction = async ({ seed, file, outputs }) => ({
    seed,
    file,
    outputs: await decodeArrays(outputs, toNestedArrays),
  });
  return {
    ...{ case: caseName, design, status, split, fold, experiment, evidence },
    xyz: toNestedArrays(grid.xyz, [0, 3]),
    targets: await decodeArrays(pack.targets, toNestedArrays),
    predictions: await Promise.all(predictions.map(decodePrediction)),
  };
}
