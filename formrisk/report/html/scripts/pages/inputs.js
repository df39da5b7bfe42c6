// The Inputs page: a preview and the tensor shapes for each preprocessing type and size.

import { renderProjection, renderTiles } from "../canvas_rendering.js";
import { getUniqueValues } from "../collections.js";
import {
  createBadge,
  createElement,
  createNote,
  formatNumber,
  getElement,
  prepareCardContent,
  setChildren,
} from "../dom.js";
import {
  describeSubsampling,
  isImageLike,
  KIND_NAMES,
  loadChannelValues,
  loadSamples,
} from "../input_tensors.js";
import { createChannelScale } from "../input_view.js";
import { extractColumn } from "../packs.js";
import { getCaseLabel, loadCasePack, runMetadata, samplingsByName } from "../run_data.js";
import { createSortableTable, replaceTables } from "../table.js";
import { renderSelect } from "../url_state.js";

export async function renderInputsPage(toolbar) {
  replaceTables(prepareCardContent("tensors", runMetadata.experiments.length), renderTensorTable());
  if (!runMetadata.samplings.length)
    return setChildren(getElement("previews"), createNote("The bundle contains no preprocessed input."));
  const name = renderSelect(
    toolbar,
    "case",
    "Case",
    runMetadata.cases.map((caseInfo) => [caseInfo.name, getCaseLabel(caseInfo.name)]),
    { alwaysVisible: true },
  );
  const pack = await loadCasePack(name);
  const channelsBySampling = new Map(
    runMetadata.samplings.map((sampling) => [sampling, getAvailableChannels(sampling, pack)]),
  );
  const channelNames = getUniqueValues(
    [...channelsBySampling.values()].flatMap((channels) => [...channels.keys()]),
  );
  const channel = renderSelect(toolbar, "channel", "Channel", [["", "height (Z)"], ...channelNames]);
  const cards = runMetadata.samplings.map((sampling) =>
    renderPreviewCard(sampling, pack.tensors[sampling.name], channel, channelsBySampling.get(sampling)),
  );
  return setChildren(getElement("previews"), await Promise.all(cards));
}

/** Return a map from name to channel, for the channels that this case has under any mask. */
function getAvailableChannels(sampling, pack) {
  const rowsByMask = Object.entries(pack.tensors[sampling.name]?.columns ?? {});
  const channels = rowsByMask.flatMap(([mask, rows]) =>
    sampling.masks[mask].channels.map((channel, i) => ({ ...channel, row: rows[i] })),
  );
  return new Map(channels.filter(({ row }) => row >= 0).map((channel) => [channel.name, channel]));
}

async function renderPreviewCard(sampling, tensor, channelName, channels) {
  const createCard = (preview, ...footer) =>
    createElement(
      "section",
      { class: "card" },
      createElement(
        "h3",
        {},
        `${sampling.input} ${formatNumber(sampling.size)}`,
        createBadge(KIND_NAMES[sampling.kind], "measured"),
      ),
      createElement("div", { class: "stage" }, preview),
      footer,
    );
  if (!tensor)
    return createCard(
      createNote(
        "This input could not be built for this design. See the Representations page for the error.",
      ),
    );
  if (channelName && !channels.has(channelName))
    return createCard(createNote(`No model uses channel ${channelName} of this input for this case.`));
  const samples = await loadSamples(tensor.samples, sampling.kind);
  const values = channelName
    ? await loadChannelValues(samples, channels.get(channelName).row)
    : extractColumn(samples.xyz, 3, 2);
  const scale = createChannelScale(values, channelName ? channels.get(channelName).unit : "mm");
  const details = [
    samples.dimensions && `${samples.dimensions.join(" × ")} cells`,
    `${formatNumber(samples.samples)} samples on the surface`,
    samples.edgeCount != null &&
      `${formatNumber(samples.edgeCount)} directed ${samples.dimensions ? "links between faces" : "edges"}`,
  ];
  return createCard(
    isImageLike(sampling)
      ? renderTiles(samples, values, scale)
      : renderProjection(samples.shape, values, scale),
    createElement("div", { class: "legend" }, scale.createLegend()),
    createNote(`${details.filter(Boolean).join(", ")}. ${describeSubsampling(samples)}`),
  );
}

function renderTensorTable() {
  const describeFlags = (experiment) =>
    samplingsByName.get(experiment.sampling)?.validity_flags ? ` + ${experiment.channels} flags` : "";
  const columns = [
    {
      title: "experiment",
      value: (experiment) => experiment.name,
      cell: (experiment) => createElement("span", { class: "nowrap" }, experiment.name),
    },
    {
      title: "type",
      value: (experiment) => KIND_NAMES[samplingsByName.get(experiment.sampling)?.kind] ?? "none",
    },
    {
      title: "size",
      isNumeric: true,
      value: (experiment) => Number(experiment.size),
      cell: (experiment) => formatNumber(experiment.size),
    },
    {
      title: "tensor",
      isNumeric: true,
      value: (experiment) => experiment.samples,
      cell: (experiment) => experiment.shape ?? "–",
    },
    {
      title: "channels",
      isNumeric: true,
      value: (experiment) => experiment.channel_count,
      cell: (experiment) => (experiment.channels ? experiment.channels + describeFlags(experiment) : "–"),
    },
    { title: "edges", isNumeric: true, cell: (experiment) => experiment.edges || "–" },
    {
      title: "process vector",
      isNumeric: true,
      cell: (experiment) =>
        (!["constant", "simulation"].includes(experiment.type) && experiment.process) || "–",
    },
    {
      title: "channel groups",
      cell: (experiment) => createElement("span", { class: "note" }, experiment.groups),
    },
  ];
  return createSortableTable("sort_tensors", columns, runMetadata.experiments);
}
