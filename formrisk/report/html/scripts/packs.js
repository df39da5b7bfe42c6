// Loads and decodes the data packs that formrisk/report/html/packs.py writes.

import { memoize } from "./collections.js";
import { createElement, getElement } from "./dom.js";

const ARRAY_TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};
const externalPackTexts = new Map();
const decodedArrays = new WeakMap();

window.formriskPack = (name, text) => externalPackTexts.set(name, text);

/** Parse JSON into null-prototype objects, so keys such as "constructor" resolve only to data. */
export function parseJson(text) {
  const isObject = (value) => value && typeof value === "object" && !Array.isArray(value);
  return JSON.parse(text, (_, value) => (isObject(value) ? Object.setPrototypeOf(value, null) : value));
}

export const loadPack = memoize(
  async (name) => parseJson(getElement(`pack-${name}`)?.textContent ?? (await loadExternalPack(name))),
  24,
);

function loadExternalPack(name) {
  const dataDirectory = getElement("metadata").dataset.directory;
  return new Promise((resolve, reject) => {
    const script = createElement("script", {
      src: `${dataDirectory}/${name}.js`,
      onload: () => {
        resolve(externalPackTexts.get(name));
        externalPackTexts.delete(name);
        script.remove();
      },
      onerror: () =>
        reject(
          new Error(
            `Cannot load ${name}.js. The directory ${decodeURIComponent(dataDirectory)} must be next to this HTML file.`,
          ),
        ),
    });
    document.head.append(script);
  });
}

/** Decode a packed array losslessly to a flat typed array. The result is cached. */
export function decodeArray(packedArray) {
  if (!decodedArrays.has(packedArray)) decodedArrays.set(packedArray, decompressArray(packedArray));
  return decodedArrays.get(packedArray);
}

async function decompressArray({ type, data }) {
  const text = atob(data);
  const compressedBytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressedBytes[i] = text.charCodeAt(i);
  const stream = new Response(compressedBytes).body.pipeThrough(new DecompressionStream("deflate"));
  const bytePlanes = new Uint8Array(await new Response(stream).arrayBuffer());
  const bytesPerElement = ARRAY_TYPES[type].BYTES_PER_ELEMENT;
  const [bytes, elementCount] = [new Uint8Array(bytePlanes.length), bytePlanes.length / bytesPerElement];
  for (let plane = 0; plane < bytesPerElement; plane++) {
    for (let i = 0; i < elementCount; i++)
      bytes[i * bytesPerElement + plane] = bytePlanes[plane * elementCount + i];
  }
  return new ARRAY_TYPES[type](bytes.buffer);
}

/** Decode every packed array in `arrays`, and apply `transform(values, shape)` to each. */
export async function decodeArrays(arrays, transform = (values) => values) {
  const entries = Object.entries(arrays).map(async ([name, packedArray]) => [
    name,
    transform(await decodeArray(packedArray), packedArray.shape),
  ]);
  return Object.fromEntries(await Promise.all(entries));
}

/** Reshape flat `values` to nested arrays. The first dimension of the shape is inferred. */
export function toNestedArrays(values, [, ...innerShape]) {
  if (!innerShape.length) return Array.from(values);
  const sliceLength = innerShape.reduce((product, dimension) => product * dimension);
  return Array.from({ length: values.length / sliceLength }, (_, i) =>
    toNestedArrays(values.subarray(i * sliceLength, (i + 1) * sliceLength), innerShape),
  );
}

/** Return column `index` of a row-major matrix with `columnCount` columns. */
export function extractColumn(values, columnCount, index) {
  return values.filter((_, i) => i % columnCount === index);
}
