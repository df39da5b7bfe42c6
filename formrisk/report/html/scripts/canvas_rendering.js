// Renders tensors and shapes on a 2-D canvas, without WebGL.

import { DEFAULT_EYE } from "./camera_controller.js";
import { computeExtent, computeMean } from "./collections.js";
import { parseHexColour } from "./colours.js";
import { createElement } from "./dom.js";
import { getPoint } from "./geometry.js";

const [CANVAS_WIDTH, CANVAS_HEIGHT] = [900, 720];
const SELECTION_RADIUS_PIXELS = 40;

function createCanvas(label) {
  const canvas = createElement("canvas", {
    class: "canvas-view",
    width: CANVAS_WIDTH,
    height: CANVAS_HEIGHT,
    role: "img",
    "aria-label": label,
  });
  return [canvas, canvas.getContext("2d")];
}

/** Render views or UV patches as tiles. `highlightedSample` is circled; `onSelect` gets the clicked one. */
export function renderTiles(
  { dimensions, stride, cells },
  values,
  scale,
  { highlightedSample = null, onSelect = null } = {},
) {
  const [tileCount, rowCount, columnCount] = dimensions.map((dimension, i) =>
    i ? Math.ceil(dimension / stride) : dimension,
  );
  const tilesPerRow = Math.min(tileCount, Math.ceil(Math.sqrt((1.25 * tileCount * rowCount) / columnCount)));
  const tileRowCount = Math.ceil(tileCount / tilesPerRow);
  const gap = Math.max(rowCount, columnCount) / 14;
  const cellSize = Math.min(
    CANVAS_WIDTH / (tilesPerRow * (columnCount + gap) + gap),
    CANVAS_HEIGHT / (tileRowCount * (rowCount + gap) + gap),
  );
  const left = (CANVAS_WIDTH - cellSize * (tilesPerRow * (columnCount + gap) - gap)) / 2;
  const top = (CANVAS_HEIGHT - cellSize * (tileRowCount * (rowCount + gap) - gap)) / 2;
  const getCellOrigin = ([tile, row, column]) => [
    left + cellSize * ((tile % tilesPerRow) * (columnCount + gap) + column),
    top + cellSize * (Math.floor(tile / tilesPerRow) * (rowCount + gap) + row),
  ];
  const [canvas, context] = createCanvas(`${tileCount} tiles of ${rowCount} by ${columnCount} cells`);
  context.fillStyle = "#fff";
  for (let tile = 0; tile < tileCount; tile++)
    context.fillRect(...getCellOrigin([tile, 0, 0]), cellSize * columnCount, cellSize * rowCount);
  values.forEach((value, sample) => {
    context.fillStyle = scale.getColour(value);
    context.fillRect(
      ...getCellOrigin(getPoint(cells, sample)).map(Math.floor),
      Math.ceil(cellSize),
      Math.ceil(cellSize),
    );
  });
  if (highlightedSample != null)
    drawMarker(
      context,
      getCellOrigin(getPoint(cells, highlightedSample)).map((coordinate) => coordinate + cellSize / 2),
      cellSize / 2 + 12,
    );
  addClickListener(canvas, (x, y) => {
    const containsClick = ([cellLeft, cellTop]) =>
      x >= cellLeft && x < cellLeft + cellSize && y >= cellTop && y < cellTop + cellSize;
    const sample = values.findIndex((_, i) => containsClick(getCellOrigin(getPoint(cells, i))));
    if (sample >= 0) onSelect?.(sample);
  });
  return canvas;
}

/** Render a shape viewed from `eye` with the painter's algorithm. `onSelect` receives the clicked vertex. */
export function renderProjection(
  { xyz, faces, valueIndices, edges },
  values,
  scale,
  { eye = DEFAULT_EYE, markers = [], onSelect = null } = {},
) {
  const project = createProjection(xyz, eye);
  const points = Array.from({ length: xyz.length / 3 }, (_, vertex) => project(getPoint(xyz, vertex)));
  const corners = valueIndices ? [0, 1, 2, 5] : [0, 1, 2]; // a voxel face is two triangles
  const indicesPerFace = valueIndices ? 6 : 3;
  const primitives = faces?.length
    ? Array.from({ length: faces.length / indicesPerFace }, (_, faceIndex) =>
        corners.map((corner) => faces[indicesPerFace * faceIndex + corner]),
      )
    : points.map((_, vertex) => [vertex]);
  const sumDepths = (primitive) => primitive.reduce((sum, vertex) => sum + points[vertex][2], 0);
  const [canvas, context] = createCanvas("Static image of the part");
  const drawDot = ([x, y], radius) => context.arc(x, y, radius, 0, 2 * Math.PI);
  for (const primitive of primitives.sort((a, b) => sumDepths(a) - sumDepths(b))) {
    const vertexValues = primitive.map((vertex) => values[valueIndices?.[vertex] ?? vertex]);
    const colour = scale.getColour(edges ? computeMean(vertexValues) : vertexValues[0]);
    context.fillStyle =
      primitive.length > 1 ? shadeColour(colour, ...primitive.map((vertex) => points[vertex])) : colour;
    context.strokeStyle = edges || valueIndices ? "#18212c70" : context.fillStyle;
    context.beginPath();
    if (primitive.length === 1) drawDot(points[primitive[0]], Math.max(1.5, 170 / Math.sqrt(points.length)));
    else for (const vertex of primitive) context.lineTo(points[vertex][0], points[vertex][1]);
    context.closePath();
    context.fill();
    context.stroke();
  }
  for (const { xyz: position, label } of markers) drawMarker(context, project(position), 12, label);
  addClickListener(canvas, (x, y) => {
    // Depth has a small weight, so the front surface is selected where two surfaces overlap.
    const computeCost = ([pointX, pointY, depth]) => Math.hypot(pointX - x, pointY - y) - depth / 10;
    const nearbyPoints = points.filter(
      ([pointX, pointY]) => Math.hypot(pointX - x, pointY - y) < SELECTION_RADIUS_PIXELS,
    );
    if (nearbyPoints.length)
      onSelect?.(points.indexOf(nearbyPoints.reduce((a, b) => (computeCost(a) <= computeCost(b) ? a : b))));
  });
  return canvas;
}

const normaliseVector = (vector) => vector.map((component) => component / (Math.hypot(...vector) || 1));
const computeCrossProduct = (a, b) =>
  [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);

/** Return an orthographic projection from a 3-D point to [x, y, depth] that fits `xyz` in the canvas. */
function createProjection(xyz, eye) {
  const [viewAxis, rightAxis] = [normaliseVector(eye), normaliseVector([-eye[1], eye[0], 0])];
  const rotateToView = ([x, y, z]) =>
    [rightAxis, computeCrossProduct(viewAxis, rightAxis), viewAxis].map(([a, b, c]) => a * x + b * y + c * z);
  const viewPoints = Array.from({ length: xyz.length / 3 }, (_, vertex) =>
    rotateToView(getPoint(xyz, vertex)),
  );
  const [[left, right], [bottom, top]] = [0, 1].map((axis) =>
    computeExtent(viewPoints.map((point) => point[axis])),
  );
  const scaleFactor =
    0.92 * Math.min(CANVAS_WIDTH / (right - left || 1), CANVAS_HEIGHT / (top - bottom || 1));
  return (position) => {
    const [x, y, depth] = rotateToView(position);
    return [
      CANVAS_WIDTH / 2 + scaleFactor * (x - (left + right) / 2),
      CANVAS_HEIGHT / 2 - scaleFactor * (y - (bottom + top) / 2),
      scaleFactor * depth,
    ];
  };
}

/** Apply flat shading: darken `colour` as the triangle's normal deviates from the view axis. */
function shadeColour(colour, firstVertex, ...otherVertices) {
  const [firstEdge, secondEdge] = otherVertices.map((point) =>
    point.map((value, i) => value - firstVertex[i]),
  );
  const brightness = 0.7 + 0.33 * Math.abs(normaliseVector(computeCrossProduct(firstEdge, secondEdge))[2]);
  return `rgb(${parseHexColour(colour).map((component) => Math.round(component * brightness))})`;
}

function drawMarker(context, [x, y], radius, label = "") {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, {
    font: "bold 30px sans-serif",
    fillStyle: "#18212c",
    strokeStyle: "#fff",
    lineWidth: 10,
    lineJoin: "round",
  });
  context.stroke();
  context.strokeText(label, x + radius, y - radius - 6);
  context.fillText(label, x + radius, y - radius - 6);
  Object.assign(context, { strokeStyle: "#18212c", lineWidth: 5 }).stroke();
}

/** Call `onClick(x, y)` in canvas pixel coordinates, independent of the displayed size. */
function addClickListener(canvas, onClick) {
  canvas.addEventListener("click", ({ offsetX, offsetY }) => {
    const scaleFactor = Math.min(canvas.clientWidth / CANVAS_WIDTH, canvas.clientHeight / CANVAS_HEIGHT);
    onClick(
      (offsetX - canvas.clientWidth / 2) / scaleFactor + CANVAS_WIDTH / 2,
      (offsetY - canvas.clientHeight / 2) / scaleFactor + CANVAS_HEIGHT / 2,
    );
  });
}
