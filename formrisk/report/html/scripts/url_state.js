// UI state and controls. All state is stored in the URL fragment, so every view has a link.
import { createElement, getElement, setChildren } from "./dom.js";

let urlParameters = new URLSearchParams(location.hash.slice(1));
let renderCallback = async () => {};
let pendingRender = null;
let needsRender = false;
let urlUpdateTimer = 0;

export function getParameter(key) {
  return urlParameters.get(key);
}

/** Return the current URL fragment with `changes` applied. A null value removes the parameter. */
export function buildLink(changes) {
  const parameters = new URLSearchParams(urlParameters);
  for (const [key, value] of Object.entries(changes))
    value == null ? parameters.delete(key) : parameters.set(key, value);
  return `#${parameters}`;
}

/** Store `changes` without rendering. The URL update is debounced because browsers rate-limit it. */
export function storeParameters(changes) {
  urlParameters = new URLSearchParams(buildLink(changes).slice(1));
  clearTimeout(urlUpdateTimer);
  urlUpdateTimer = setTimeout(() => history.replaceState(null, "", buildLink({})), 100);
}

export function updateParameters(changes) {
  storeParameters(changes);
  scheduleRender();
}

/** Schedule a render. Renders never overlap: requests during a render are merged into the next one. */
export function scheduleRender() {
  needsRender = true;
  document.body.setAttribute("aria-busy", "true");
  pendingRender ??= Promise.resolve().then(async () => {
    while (needsRender) {
      needsRender = false;
      getElement("error-message").hidden = true;
      await renderCallback().catch((error) => {
        setChildren(getElement("error-message"), `This view cannot be displayed. ${error.message}`).hidden =
          false;
      });
    }
    pendingRender = null;
    document.body.setAttribute("aria-busy", "false");
  });
  return pendingRender;
}

export function startRendering(render) {
  renderCallback = render;
  addEventListener("hashchange", () => {
    clearTimeout(urlUpdateTimer);
    urlParameters = new URLSearchParams(location.hash.slice(1));
    scheduleRender();
  });
  scheduleRender();
}

/** Return the control for `key` in `toolbar`. It is created once, so it keeps focus across renders. */
export function getOrCreateControl(toolbar, key, createControl) {
  const control =
    [...toolbar.children].find((child) => child.dataset.key === key) ?? toolbar.appendChild(createControl());
  control.dataset.key = key;
  return control;
}

/**
 * Render a select element and return its value. Each option is a value or a [value, text] pair.
 * A single-option select is hidden unless `alwaysVisible`. A change removes the parameters `dependentKeys`.
 */
export function renderSelect(
  toolbar,
  key,
  label,
  options,
  { defaultValue = null, alwaysVisible = false, dependentKeys = [] } = {},
) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]).map(String));
  const values = pairs.map(([value]) => value);
  const value =
    [getParameter(key), defaultValue, values[0]].find((candidate) => values.includes(candidate)) ?? null;
  const clearedParameters = Object.fromEntries(dependentKeys.map((dependentKey) => [dependentKey, null]));
  const onchange = (event) => updateParameters({ ...clearedParameters, [key]: event.target.value });
  const field = getOrCreateControl(toolbar, key, () =>
    createElement(
      "label",
      {},
      createElement("span", {}, label),
      createElement("select", { name: key, onchange }),
    ),
  );
  const select = field.lastChild;
  if (select.dataset.options !== JSON.stringify(pairs)) {
    select.dataset.options = JSON.stringify(pairs);
    setChildren(
      select,
      pairs.map(([option, text]) => createElement("option", { value: option }, text)),
    );
  }
  select.value = value;
  field.hidden = values.length < (alwaysVisible ? 1 : 2);
  return value;
}

/** Render a toggle button, and return whether it is pressed. */
export function renderToggle(toolbar, key, label) {
  const onclick = () => updateParameters({ [key]: getParameter(key) ? null : 1 });
  const button = getOrCreateControl(toolbar, key, () =>
    createElement("button", { type: "button", name: key, onclick }, label),
  );
  button.setAttribute("aria-pressed", Boolean(getParameter(key)));
  return Boolean(getParameter(key));
}

/** Render a node index input for keyboard users, and return the selected node index or null. */
export function renderNodeInput(toolbar, nodeCount, key = "node") {
  const onchange = (event) => updateParameters({ [key]: event.target.value || null });
  const createControl = () =>
    createElement(
      "label",
      {},
      "Node",
      createElement("input", { type: "number", name: key, min: 0, onchange }),
    );
  const input = getOrCreateControl(toolbar, key, createControl).lastChild;
  const node =
    /^\d+$/.test(getParameter(key) ?? "") && Number(getParameter(key)) < nodeCount
      ? Number(getParameter(key))
      : null;
  Object.assign(input, { max: nodeCount - 1, value: node ?? "" });
  return node;
}
