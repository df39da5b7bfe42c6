// Geometry helpers. A shape is {xyz, faces, edges, valueIndices}: flat arrays; only `xyz` is required.
// `valueIndices` maps each vertex to the index of its value. The default is the vertex index.
import { computeExtent } from "./collections.js";
import { extractColumn } from "./packs.js";

export function getPoint(xyz, index) {
  return Array.from(xyz.subarray(3 * index, 3 * index + 3));
}

export function formatPoint(point) {
  return `${point.map((value) => value.toFixed(1)).join(", ")} mm`;
}

export function computeBounds(...pointClouds) {
  const extents = [0, 1, 2].map((axis) =>
    computeExtent(...pointClouds.map((xyz) => extractColumn(xyz, 3, axis))),
  );
  const radius = Math.hypot(...extents.map(([low, high]) => high - low)) / 2;
  return { centre: extents.map(([low, high]) => (low + high) / 2), radius: radius || 1 };
}

/** Transform the points `xyz` by `pose`, a row-major 4 x 4 matrix. */
export function transformPoints(xyz, pose) {
  return xyz.map((_, i) => {
    const [pointOffset, rowOffset] = [i - (i % 3), 4 * (i % 3)];
    return (
      pose[rowOffset] * xyz[pointOffset] +
      pose[rowOffset + 1] * xyz[pointOffset + 1] +
      pose[rowOffset + 2] * xyz[pointOffset + 2] +
      pose[rowOffset + 3]
    );
  });
}

export function findNearestPoint(xyz, [x, y, z]) {
  let [nearestIndex, minSquaredDistance] = [0, Infinity];
  for (let i = 0; i < xyz.length; i += 3) {
    const squaredDistance = (xyz[i] - x) ** 2 + (xyz[i + 1] - y) ** 2 + (xyz[i + 2] - z) ** 2;
    if (squaredDistance < minSquaredDistance) [nearestIndex, minSquaredDistance] = [i / 3, squaredDistance];
  }
  return nearestIndex;
}

/** Return the unique edges of the triangles `faces`, as a flat array of vertex index pairs. */
export function getUniqueEdges(faces) {
  const [edgeKeys, edges] = [new Set(), []];
  faces.forEach((from, i) => {
    const to = faces[i % 3 === 2 ? i - 2 : i + 1];
    const key = Math.min(from, to) * 2 ** 26 + Math.max(from, to);
    if (!edgeKeys.has(key)) edges.push(from, to);
    edgeKeys.add(key);
  });
  return edges;
}

/** Build a mesh of the exposed voxel faces. `cells` has (tile, x, y, z) per sample, `xyz` its position. */
export function buildVoxelMesh(cells, xyz) {
  const { origin, cellSize } = fitVoxelLattice(cells, xyz);
  const getCell = (sample) => Array.from(cells.subarray(4 * sample + 1, 4 * sample + 4));
  const sampleCount = cells.length / 4;
  const occupiedCells = new Set(Array.from({ length: sampleCount }, (_, sample) => getCell(sample).join()));
  const [vertices, faces, valueIndices] = [[], [], []];
  for (let sample = 0; sample < sampleCount; sample++) {
    for (let face = 0; face < 6; face++) {
      const [cell, normalAxis, isUpperFace] = [getCell(sample), face >> 1, face & 1];
      if (
        occupiedCells.has(
          cell.map((cellIndex, i) => cellIndex + (i === normalAxis ? 2 * isUpperFace - 1 : 0)).join(),
        )
      )
        continue;
      faces.push(...[0, 1, 3, 0, 3, 2].map((offset) => valueIndices.length + offset));
      for (let faceCorner = 0; faceCorner < 4; faceCorner++) {
        const cornerOffset = [isUpperFace, faceCorner & 1, faceCorner >> 1];
        vertices.push(
          ...cell.map(
            (cellIndex, i) => origin[i] + (cellIndex + cornerOffset[(i - normalAxis + 3) % 3]) * cellSize,
          ),
        );
        valueIndices.push(sample);
      }
    }
  }
  return { xyz: Float32Array.from(vertices), faces, valueIndices, flatShading: true };
}

/** Fit a lattice origin and cell size to the sample positions by least squares, for any voxel plugin. */
function fitVoxelLattice(cells, xyz) {
  const computeAverage = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const axisPairs = [0, 1, 2].map((axis) => [extractColumn(cells, 4, axis + 1), extractColumn(xyz, 3, axis)]);
  const means = axisPairs.map((pair) => pair.map(computeAverage));
  let [crossProductSum, squaredDeviationSum] = [0, 0];
  axisPairs.forEach(([cellIndices, coordinates], axis) => {
    cellIndices.forEach((cellIndex, i) => {
      crossProductSum += (cellIndex - means[axis][0]) * (coordinates[i] - means[axis][1]);
      squaredDeviationSum += (cellIndex - means[axis][0]) ** 2;
    });
  });
  const cellSize = crossProductSum / squaredDeviationSum || 1;
  return {
    cellSize,
    origin: means.map(([meanCellIndex, meanCoordinate]) => meanCoordinate - (meanCellIndex + 0.5) * cellSize),
  };
}
