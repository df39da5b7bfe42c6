// DOM and number formatting helpers. No function parses HTML, so user text is never treated as markup.

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tagName, attributes = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** Show or hide the card with the specified `id`, and return its content element. */
export function prepareCardContent(id, isVisible = true) {
  getElement(id).hidden = !isVisible;
  return getElement(id).querySelector(".content");
}

export function createBadge(text, variant = "", title = null) {
  return createElement("span", { class: `badge ${variant}`, title }, text);
}

export function createNote(...text) {
  return createElement("p", { class: "note" }, text);
}

/** Create a definition list from [name, value] pairs. Falsy items are skipped. */
export function createDefinitionList(pairs) {
  const items = pairs
    .filter(Boolean)
    .map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)),
    );
  return createElement("dl", { class: "definitions" }, items);
}

/** Format `value` to `digits` significant digits, as the terminal tables do. A missing value is a dash. */
export function formatNumber(value, digits = 3) {
  if (value == null || value === "" || Number.isNaN(Number(value))) return "–";
  const numericValue = Number(value);
  if (Number.isInteger(numericValue) || Math.abs(numericValue) >= 10 ** digits - 0.5) {
    return Math.round(numericValue).toLocaleString("en-US");
  }
  return Math.abs(numericValue) < 1e-4
    ? numericValue.toExponential(digits - 2)
    : numericValue.toPrecision(digits);
}

export function formatWithUnit(value, unit, digits = 3) {
  return unit && Number.isFinite(value)
    ? `${formatNumber(value, digits)} ${unit}`
    : formatNumber(value, digits);
}

export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function downloadJson(filename, data) {
  const url = URL.createObjectURL(new Blob([JSON.stringify(data)], { type: "application/json" }));
  createElement("a", { href: url, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
