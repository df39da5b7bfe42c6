"""Converts cases to a table with one row per sample, for tabular models."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from formrisk.core.arrays import Array, Floats, Ints
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.output_names import get_target_name
from formrisk.core.records import record
from formrisk.core.samples import Readout, Samples

MAX_ROWS = 200_000


@record
class SampleTable:
    """The concatenated samples of C cases. Each case is subsampled to at most `MAX_ROWS` / C rows."""

    features: Floats  # (R, F)
    case_index: Ints  # (R,) index into process and design
    process: Floats  # (C, P)
    design: Ints  # (C,)
    run_count: int  # C without rotated copies
    targets: Mapping[str, Floats]  # by output, (R, 1) or (R, classes): see `transfer_label_to_samples`
    weight: Mapping[str, Floats]  # by output, (R,)

    @classmethod
    def from_examples(
        cls, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int
    ) -> "SampleTable":
        rng = np.random.default_rng(seed)
        max_case_rows = max(MAX_ROWS // len(examples), 1)
        features, process, runs = [], [], []
        targets, weight = ({name: list[Floats]() for name in labels[0]} for _ in range(2))
        for example, case_labels in zip(examples, labels, strict=True):
            sample_count = len(example.features)
            selected = (
                np.arange(sample_count)
                if sample_count <= max_case_rows
                else rng.choice(sample_count, max_case_rows, replace=False)
            )
            features.append(example.features[selected])
            process.append(example.process)
            runs.append((example.design, example.case))
            for name, label in case_labels.items():
                mean, sample_weight = transfer_label_to_samples(example.samples, label)
                targets[name].append(mean[selected])
                weight[name].append(sample_weight[selected] * sample_count / len(selected))
        return cls(
            np.concatenate(features, dtype=np.float32),
            np.repeat(np.arange(len(features)), [len(part) for part in features]),
            np.array(process, np.float32),
            np.array(runs)[:, 0],
            len(set(runs)),
            {name: np.concatenate(parts) for name, parts in targets.items()},
            {name: np.concatenate(parts) for name, parts in weight.items()},
        )


def transfer_label_to_samples(samples: Samples, label: Label) -> tuple[Floats, Floats]:
    """Transfer `label` from the grid to the samples with the transpose of the readout.

    Returns each sample's mean value (n, 1) or class fractions (n, classes), and its weight (n,). The weights
    sum to one, so that cases have equal weight as in the metrics. They are all zero if no node is labelled.
    """
    transposed_readout = _build_transposed_readout(samples.readout, len(samples))
    node_weight = label.mask / max(label.mask.sum(), 1)
    values = label.get_masked_values()[:, None]
    if class_count := len(label.output.classes):
        values = values == np.arange(class_count)
    weight = transposed_readout @ node_weight
    return transposed_readout @ (values * node_weight[:, None]) / np.where(weight > 0, weight, 1)[
        :, None
    ], weight


def _build_transposed_readout(readout: Readout, sample_count: int) -> sparse.csc_array:
    node_count, width = readout.index.shape
    entries = readout.weight.ravel().astype(float), readout.index.ravel(), np.arange(node_count + 1) * width
    return sparse.csc_array(entries, shape=(sample_count, node_count))


def transfer_to_grid(samples: Samples, values: Floats) -> Floats:
    """Apply the readout, but keep constant `values` exactly constant.

    Otherwise rounding errors would give an arbitrary node ranking to a model with no spatial input.
    """
    if (values == values[0]).all():
        return np.repeat(values[:1], len(samples.readout.index), axis=0)
    return samples.readout(values)


def clip_magnitudes(values: Mapping[str, Array], outputs: Mapping[str, Output]) -> dict[str, Array]:
    """Clip each magnitude from below at the absolute signed value, or at zero if there is none."""
    clipped = dict(values)
    for name, output in outputs.items():
        if output.magnitude:
            signed_name = get_target_name(name)
            clipped[name] = np.maximum(
                values[name], np.abs(values[signed_name]) if signed_name in values else 0
            )
    return clipped
