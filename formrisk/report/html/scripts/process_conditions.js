// Renders the process values and heater zones of one case.

import { computeExtent } from "./collections.js";
import { createContinuousScale, getContrastColour } from "./colours.js";
import {
  createBadge,
  createElement,
  createNote,
  formatCount,
  formatNumber,
  prepareCardContent,
  setChildren,
} from "./dom.js";
import { parseNumericCell } from "./run_data.js";
import { createSortableTable } from "./table.js";

/** Render both process cards. `fitColumns` lists the input columns of the fit that held out the case. */
export function renderProcessConditions(
  { process, heaters, channels_by_mask: channelsByMask },
  experiment,
  fitColumns,
) {
  const readings = new Map(process.map((row) => [row.channel, row]));
  const zones = new Set(Object.values(heaters).flatMap((bank) => bank.zones));
  // A process value that the fit uses but this case lacks is passed to the model as missing.
  const missingChannels = (fitColumns?.process ?? []).filter((name) => !readings.has(name));
  const rows = [...process, ...missingChannels.map((channel) => ({ channel, value: "", unit: "", raw: "" }))];
  const describeUsage = ({ channel, timing }) => {
    if (experiment.type === "constant") return "no: the model uses no inputs";
    if (experiment.type === "simulation") return "only if the simulation reads it";
    if (readings.has(channel) && channelsByMask[experiment.mask]?.includes(channel) === false) {
      return timing === "post_process" ? "no: measured after forming" : "no: masked";
    }
    return !fitColumns || fitColumns.process.includes(channel) ? "yes" : "no: missing in the training data";
  };
  const columns = [
    { title: "condition", cell: (row) => row.channel },
    { title: "value", isNumeric: true, cell: renderReading },
    { title: "original text", cell: (row) => createElement("span", { class: "note" }, row.raw) },
    {
      title: `input to ${experiment.name}`,
      cell: (row) =>
        createElement("span", { class: describeUsage(row) !== "yes" && "unused" }, describeUsage(row)),
    },
  ];
  const nonZoneRows = rows.filter((row) => !zones.has(row.channel));
  const content = nonZoneRows.length
    ? createElement(
        "div",
        { class: "conditions", tabindex: 0 },
        createSortableTable("", columns, nonZoneRows),
      )
    : createNote("This case has no process values.");
  setChildren(prepareCardContent("case-process"), content);

  const temperatures = [...zones].map((name) => parseNumericCell(readings.get(name)?.value));
  const unit = process.find((row) => zones.has(row.channel))?.unit ?? "";
  const scale = createContinuousScale("probability", computeExtent(temperatures), unit, "missing");
  const usedZoneCount = [...zones].filter(
    (channel) => describeUsage(readings.get(channel) ?? { channel }) === "yes",
  ).length;
  setChildren(
    prepareCardContent("case-heaters", zones.size),
    Object.entries(heaters).map(([name, bank]) => renderHeaterBank(name, bank, readings, scale)),
    createElement("div", { class: "legend" }, scale.createLegend()),
    createNote(
      `Hatched zones, marked *, are imputed from their neighbours. ${usedZoneCount} of ${formatCount(zones.size, "zone")} are process inputs of this model.`,
    ),
  );
}

function renderReading({ value, unit, imputed }) {
  if (value === "") return createBadge("missing", "bad");
  const text = Number.isFinite(Number(value)) ? String(Number(Number(value).toPrecision(6))) : value;
  return [imputed === "true" && [createBadge("imputed", "warn"), " "], `${text} ${unit}`];
}

function renderHeaterBank(name, { zones, footprints_mm, status = "confirmed" }, readings, scale) {
  const boxes = footprints_mm ?? zones.map((_, i) => [i, i + 1, 0, 1.6]);
  const [[left, right], [front, back]] = [0, 2].map((offset) =>
    computeExtent(boxes.flatMap((box) => box.slice(offset, offset + 2))),
  );
  const formatPercentage = (length, totalLength) => `${(100 * length) / totalLength}%`;
  const cells = zones.map((channel, i) => {
    const [x0, x1, y0, y1] = boxes[i];
    const { value = "", imputed = "" } = readings.get(channel) ?? {};
    const colour = scale.getColour(parseNumericCell(value));
    const positionStyle = `left:${formatPercentage(x0 - left, right - left)};width:${formatPercentage(x1 - x0, right - left)};top:${formatPercentage(back - y1, back - front)};height:${formatPercentage(y1 - y0, back - front)}`;
    const attributes = {
      class: imputed === "true" ? "zone imputed" : "zone",
      title: channel,
      style: `${positionStyle};background-color:${colour};color:${getContrastColour(colour)}`,
    };
    const text = parseNumericCell(value) == null ? "–" : formatNumber(Math.round(value));
    return createElement(
      "div",
      attributes,
      createElement("small", {}, i + 1),
      `${text}${imputed === "true" ? "*" : ""}`,
    );
  });
  const layoutNote = footprints_mm
    ? `${status} layout; top view, X axis to the right`
    : "in zone order; the zone positions are unknown";
  const sizeStyle = `aspect-ratio:${(right - left) / (back - front)};max-height:${footprints_mm ? 170 : 56}px;width:100%`;
  return [
    createElement(
      "div",
      {},
      createElement("b", {}, name),
      createElement("span", { class: "note" }, ` ${layoutNote}`),
    ),
    createElement("div", { class: "bank", style: sizeStyle }, cells),
  ];
}
