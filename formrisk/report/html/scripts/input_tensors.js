// Loads a case's input tensor from the data that formrisk/pipeline/export/display_jobs.py writes.

import { memoize } from "./collections.js";
import { formatCount, formatNumber } from "./dom.js";
import { buildVoxelMesh, getUniqueEdges } from "./geometry.js";
import { decodeArray, decodeArrays, loadPack } from "./packs.js";
import { runMetadata } from "./run_data.js";

const COLUMNS_PER_PACK = 64;
const UNKNOWN_LEVEL = 0xffff;
const MAX_WIREFRAME_VERTICES = 4000; // on a denser mesh, the edges would hide the colours

export const KIND_NAMES = {
  graph: "graph",
  points: "point cloud",
  raster2d: "images",
  raster3d: "surface voxels",
  patches: "UV grids",
};

/** Load the sample set `index`, with the `shape` that displays it in 3-D. */
export const loadSamples = memoize(async (index, kind) => {
  const arrays = await decodeArrays(await loadPack(`samples-${index}`));
  const shape = kind === "raster3d" ? buildVoxelMesh(arrays.cells, arrays.xyz) : addWireframe(arrays);
  const { shape: dimensions, edges: edgeCount, ...counts } = runMetadata.samples[index];
  return { ...counts, ...arrays, index, dimensions, edgeCount, shape };
}, 16);

export function addWireframe({ xyz, faces, edges }) {
  return {
    xyz,
    faces,
    edges: edges ?? (faces && xyz.length / 3 <= MAX_WIREFRAME_VERTICES ? getUniqueEdges(faces) : null),
  };
}

/** Return a channel's value in physical units at each displayed sample, or NaN where it is unknown. */
export async function loadChannelValues(samples, row) {
  if (row < 0) return new Float32Array(samples.shown).fill(Number.NaN);
  const pack = await loadPack(`levels-${samples.index}-${Math.floor(row / COLUMNS_PER_PACK)}`);
  const [low, high] = samples.ranges.subarray(2 * row);
  const dequantise = (level) =>
    level === UNKNOWN_LEVEL ? Number.NaN : low + ((high - low) * level) / (UNKNOWN_LEVEL - 1);
  return Float32Array.from(await decodeArray(pack[row % COLUMNS_PER_PACK]), dequantise);
}

export function isImageLike({ kind }) {
  return kind === "raster2d" || kind === "patches";
}

export function describeSubsampling({ stride, shown: displayedCount, samples: sampleCount }) {
  return stride > 1
    ? `The preview shows ${formatNumber(displayedCount)} of the ${formatCount(sampleCount, "sample")} in the model input.`
    : "";
}
