import { createElement, setChildren } from "./dom.js";
import { getParameter, updateParameters } from "./url_state.js";

/**
 * Create a table that is sortable by each column that has `value`. The URL parameter `key` stores the order.
 * A column is {title, subtitle, cell(row), value(row), isNumeric, style(row), descending}.
 * `descending` is the direction after the first click.
 */
export function createSortableTable(key, columns, rows, isSelected = () => false) {
  const [, sign, sortTitle] = /^([+-])(.*)$/s.exec(getParameter(key) ?? "") ?? [];
  const sortColumn = columns.find((column) => column.value && column.title === sortTitle);
  const headerCells = columns.map((column) => {
    const order = column === sortColumn ? (sign === "-" ? "descending" : "ascending") : null;
    const isNextDescending = order ? order === "ascending" : column.descending;
    const onclick = () => updateParameters({ [key]: `${isNextDescending ? "-" : "+"}${column.title}` });
    const label = [column.title, column.subtitle && createElement("small", {}, column.subtitle)];
    const title = column.value
      ? createElement("button", { type: "button", name: `${key} ${column.title}`, onclick }, label)
      : label;
    return createElement(
      "th",
      { scope: "col", class: column.isNumeric && "numeric", "aria-sort": order },
      title,
    );
  });
  const createCell = (column, row) =>
    createElement(
      "td",
      { class: column.isNumeric && "numeric", style: column.style?.(row) },
      (column.cell ?? column.value)(row),
    );
  const bodyRows = (sortColumn ? sortRows(rows, sortColumn.value, sign === "-") : rows).map((row) =>
    createElement(
      "tr",
      { class: isSelected(row) && "selected" },
      columns.map((column) => createCell(column, row)),
    ),
  );
  return createElement(
    "div",
    { class: "scroll" },
    createElement(
      "table",
      {},
      createElement("thead", {}, createElement("tr", {}, headerCells)),
      createElement("tbody", {}, bodyRows),
    ),
  );
}

/** Replace the content of `container`, and restore focus to the column header that had it. */
export function replaceTables(container, ...children) {
  const focusedName = container.contains(document.activeElement) && document.activeElement.name;
  setChildren(container, children);
  [...container.querySelectorAll("th button")].find((button) => button.name === focusedName)?.focus();
}

/** Sort `rows` by `getValue`. Rows with a null value are last in both directions. */
function sortRows(rows, getValue, descending) {
  const compare = (a, b) =>
    typeof a === "number" ? a - b : a.localeCompare(b, undefined, { numeric: true });
  const definedRows = rows.filter((row) => getValue(row) != null);
  definedRows.sort((a, b) => compare(getValue(a), getValue(b)) * (descending ? -1 : 1));
  return [...definedRows, ...rows.filter((row) => getValue(row) == null)];
}
