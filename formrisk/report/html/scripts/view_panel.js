// A view with a title and a legend. It displays a 3-D shape, a 2-D canvas or an empty-state message.

import { renderProjection } from "./canvas_rendering.js";
import { memoize } from "./collections.js";
import { createElement, createNote, setChildren } from "./dom.js";
import { getPoint } from "./geometry.js";
import { extractColumn } from "./packs.js";
import { escapeHtml, loadPlotly } from "./plots.js";

const MAX_CLICK_DISTANCE_PIXELS = 4;
const SCENE_CUBE_SIDE = 1.55; // side of the cube around the part; larger values zoom in
const LIGHTING = { ambient: 0.74, diffuse: 0.34, specular: 0.04, roughness: 0.9, fresnel: 0 };

const waitForFrame = () => new Promise(requestAnimationFrame);

// WebGL is often unavailable on remote desktops and restricted PCs.
const hasWebGl = memoize(() => Boolean(createElement("canvas").getContext("webgl")));

export class ViewPanel {
  #renderKey = null;
  #cameraKey = null;
  #hoveredVertex = null;
  #hasPlotListeners = false;
  #redrawFallback = null;

  /** `onSelect` is called with the clicked 3-D point and the index of its value. */
  constructor(container, cameraController, onSelect) {
    Object.assign(this, { cameraController, onSelect });
    this.title = createElement("span");
    this.caption = createElement("figcaption", {}, this.title);
    this.scene = createElement("div", { class: "scene" });
    this.staticContent = createElement("div");
    this.legend = createElement("div", { class: "legend" });
    this.stage = createElement("div", { class: "stage", tabindex: 0, role: "group" }, this.scene);
    container.append(createElement("figure", {}, this.caption, this.stage, this.legend));
    cameraController.views.push(this);
    this.#addInputListeners();
  }

  /**
   * Display `shape`, coloured by `values` and `scale`. The slow render is skipped if `key` is unchanged.
   * Each item of `markers` is {xyz, label}.
   */
  async show({ key, title, shape, values, scale, bounds, markers = [], note = "" }) {
    const legend = [scale.createLegend(), note && createElement("small", {}, note)];
    if (!hasWebGl()) return this.#showFallback(title, legend, shape, values, scale, markers);
    this.#setContent(title, legend, null);
    const renderKey = JSON.stringify([key, markers, this.stage.clientWidth, this.stage.clientHeight]);
    if (renderKey === this.#renderKey) return this.syncCamera();
    this.shape = shape;
    const colours = Array.from(shape.valueIndices ?? values, (value) =>
      scale.getColour(shape.valueIndices ? values[value] : value),
    );
    this.markCameraSynced();
    await loadPlotly().react(this.scene, buildTraces(shape, colours), this.#buildLayout(bounds, markers), {
      displayModeBar: false,
      plotGlPixelRatio: Math.max(1.5, devicePixelRatio),
    });
    this.#renderKey = renderKey;
    this.#addPlotListeners();
  }

  showCanvas(title, canvas, legend) {
    this.#setContent(title, legend, canvas);
  }

  showEmptyState(title, reason) {
    this.#setContent(title, [], createNote(reason));
  }

  markCameraSynced() {
    this.#cameraKey = JSON.stringify(this.cameraController.camera);
  }

  syncCamera() {
    if (this.#cameraKey !== JSON.stringify(this.cameraController.camera)) this.#redrawFallback?.();
    if (
      !this.#renderKey ||
      !this.scene.offsetParent ||
      this.#cameraKey === JSON.stringify(this.cameraController.camera)
    )
      return;
    this.markCameraSynced();
    loadPlotly().relayout(this.scene, { "scene.camera": this.cameraController.camera });
  }

  #showFallback(title, legend, shape, values, scale, markers) {
    const [x, y, z, ...centre] = this.cameraController.coordinates;
    const eye = [x, y, z].map((value, i) => value - centre[i]);
    const canvas = renderProjection(shape, values, scale, {
      eye,
      markers,
      onSelect: (vertex) => this.#selectVertex(shape, vertex),
    });
    this.#setContent(
      title,
      [legend, createElement("small", {}, "WebGL is unavailable. Rotate with the buttons or arrow keys.")],
      canvas,
    );
    this.markCameraSynced();
    this.#redrawFallback = () => this.#showFallback(title, legend, shape, values, scale, markers);
  }

  #selectVertex(shape, vertex) {
    this.onSelect(getPoint(shape.xyz, vertex), shape.valueIndices?.[vertex] ?? vertex);
  }

  #setContent(title, legend, staticContent) {
    this.#redrawFallback = null;
    setChildren(this.title, title);
    setChildren(this.legend, legend);
    this.stage.setAttribute("aria-label", title);
    this.scene.hidden = Boolean(staticContent);
    this.staticContent.remove();
    if (staticContent) this.staticContent = this.stage.appendChild(staticContent);
  }

  #buildLayout({ centre, radius }, markers) {
    const [xaxis, yaxis, zaxis] = centre.map((midpoint) => ({
      visible: false,
      showspikes: false,
      range: [midpoint - radius * 1.1, midpoint + radius * 1.1],
    }));
    const annotations = markers.map(({ xyz: [x, y, z], label }) => ({
      x,
      y,
      z,
      text: escapeHtml(label),
      ax: 16,
      ay: -28,
      arrowhead: 6,
      arrowwidth: 1.5,
      arrowcolor: "#18212c",
      ...{ bgcolor: "#18212c", borderpad: 2, font: { color: "#fff", size: 11 } },
    }));
    const [width, height] = [this.stage.clientWidth, this.stage.clientHeight];
    const side = SCENE_CUBE_SIDE * Math.min(1.15, width / height);
    const aspect = { aspectmode: "manual", aspectratio: { x: side, y: side, z: side } };
    return {
      width,
      height,
      margin: { l: 0, r: 0, t: 0, b: 0 },
      paper_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      scene: {
        xaxis,
        yaxis,
        zaxis,
        ...aspect,
        annotations,
        camera: this.cameraController.camera,
        dragmode: "turntable",
      },
    };
  }

  #addPlotListeners() {
    if (this.#hasPlotListeners) return;
    this.#hasPlotListeners = true;
    this.scene.on("plotly_hover", ({ points }) => {
      this.#hoveredVertex = points[0].pointNumber;
    });
    this.scene.on("plotly_unhover", () => {
      this.#hoveredVertex = null;
    });
    // Plotly also emits these events when CameraController sets the camera. Handle only user drags.
    const handleDrag = (change) => {
      const isDragSource =
        document.activeElement === this.stage && this.stage.dataset.inputDevice === "pointer";
      if (isDragSource && change["scene.camera"])
        this.cameraController.followDrag(change["scene.camera"], this);
    };
    this.scene.on("plotly_relayouting", handleDrag);
    this.scene.on("plotly_relayout", handleDrag);
  }

  #addInputListeners() {
    const { stage } = this;
    let pointerEvent = null;
    const listenerOptions = { capture: true, passive: true };
    const handlePointerInput = (event) => {
      pointerEvent = event;
      stage.dataset.inputDevice = "pointer";
      stage.focus({ preventScroll: true });
    };
    // The wheel zooms only when the view has focus. Otherwise it scrolls the page.
    const handleWheel = (event) =>
      document.activeElement === stage ? handlePointerInput(event) : event.stopPropagation();
    stage.addEventListener("pointerdown", handlePointerInput, listenerOptions);
    stage.addEventListener("wheel", handleWheel, listenerOptions);
    stage.addEventListener("keydown", (event) => {
      stage.dataset.inputDevice = "keys";
      this.cameraController.handleKeydown(event);
    });
    // Plotly's click event also fires at the start of a drag. Its hovered vertex updates on the next frame.
    stage.addEventListener("pointerup", async (event) => {
      const isClick =
        pointerEvent &&
        Math.hypot(event.clientX - pointerEvent.clientX, event.clientY - pointerEvent.clientY) <
          MAX_CLICK_DISTANCE_PIXELS;
      if (!isClick || this.scene.hidden) return;
      await waitForFrame();
      await waitForFrame();
      if (this.#hoveredVertex != null) this.#selectVertex(this.shape, this.#hoveredVertex);
    });
  }
}

function buildTraces({ xyz, faces, edges, flatShading = false }, colours) {
  const [x, y, z] = [0, 1, 2].map((axis) => extractColumn(xyz, 3, axis));
  const commonOptions = { x, y, z, hoverinfo: "none" };
  const traces = [];
  if (faces?.length) {
    const [i, j, k] = [0, 1, 2].map((corner) => extractColumn(faces, 3, corner));
    const lightingOptions = {
      lighting: LIGHTING,
      lightposition: { x: 1e4, y: 4e4, z: 2e4 },
      flatshading: flatShading,
    };
    traces.push({ type: "mesh3d", ...commonOptions, i, j, k, vertexcolor: colours, ...lightingOptions });
  } else {
    const size = Math.max(1.5, Math.min(5, 130 / Math.sqrt(x.length)));
    traces.push({ type: "scatter3d", mode: "markers", ...commonOptions, marker: { color: colours, size } });
  }
  if (edges) {
    const getEdgeCoordinates = (values) =>
      Array.from(edges).flatMap((vertex, position) =>
        position % 2 ? [values[vertex], null] : values[vertex],
      );
    const line = { color: "#39424e", width: 1 };
    traces.push({
      type: "scatter3d",
      mode: "lines",
      x: getEdgeCoordinates(x),
      y: getEdgeCoordinates(y),
      z: getEdgeCoordinates(z),
      line,
      hoverinfo: "skip",
    });
  }
  return traces;
}
