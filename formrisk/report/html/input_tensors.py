"""Describes the shapes and channels of each experiment's input tensors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from formrisk.bundle import file_names
from formrisk.bundle.bundle_reader import Bundle

DisplayCatalogue = Mapping[str, Any]


def read_display_catalogue(bundle: Bundle) -> DisplayCatalogue:
    """Read the catalogue of display/. If it is absent, the report shows scores and maps but no inputs."""
    if bundle.has_file(file_names.DISPLAY_CATALOGUE_FILE):
        return dict(bundle.read_document(file_names.DISPLAY_CATALOGUE_FILE))
    return {"experiments": {}, "samplings": {}, "samples": [], "process": {}, "heaters": None}


def read_fitted_columns(bundle: Bundle, fit: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a fit's selected channels, process columns and calibration, or None if it has no weights."""
    if not fit["weights"] or not bundle.has_file(fit["weights"]):
        return None
    description = bundle.read_weights(fit["weights"])[1]
    columns = description["inputs"]
    return {
        "channels": columns["samples"],
        "process": list(dict.fromkeys(name for name, _ in columns["process"])),
        "process_columns": len(columns["process"]),
        "calibration": description.get("calibration", {}),
    }


def describe_tensors(
    catalogue: DisplayCatalogue, fitted_columns: Iterable[tuple[str, Mapping[str, Any]]]
) -> dict[str, dict[str, Any]]:
    """Describe the input tensor of each experiment. A size that varies is formatted as a range.

    `fitted_columns` has one (experiment, result of `read_fitted_columns`) pair per fit.
    """
    columns_by_experiment = defaultdict(list)
    for experiment, columns in fitted_columns:
        columns_by_experiment[experiment].append(columns)
    descriptions = {}
    for name, experiment in catalogue["experiments"].items():
        fits = columns_by_experiment[name]
        process_widths = [2 * fit["process_columns"] for fit in fits]
        descriptions[name] = {
            "process": _format_range(process_widths) if any(process_widths) else "",
            "process_count": max(process_widths, default=0),
        }
        if sampling := catalogue["samplings"].get(experiment["sampling"]):
            tensor = sampling["masks"].get(experiment["mask"])
            if tensor:
                channel_names_by_fit = [fit["channels"] for fit in fits] or [
                    _find_available_channels(sampling, tensor)
                ]
                descriptions[name] |= _describe_tensor(catalogue, sampling, tensor, channel_names_by_fit)
    return descriptions


def _format_sample_shape(catalogue: DisplayCatalogue, sampling: Mapping[str, Any]) -> list[str]:
    """Return the range over all designs of each tensor dimension before the channel axis."""
    shapes = [
        metadata["shape"] or [metadata["samples"]] for metadata in _get_sample_metadata(catalogue, sampling)
    ]
    return [_format_range(sizes) for sizes in zip(*shapes, strict=True)]


def _describe_tensor(
    catalogue: DisplayCatalogue,
    sampling: Mapping[str, Any],
    tensor: Mapping[str, Any],
    channel_names_by_fit: Sequence[Sequence[str]],
) -> dict[str, Any]:
    sample_sets = _get_sample_metadata(catalogue, sampling)
    channel_counts = list(map(len, channel_names_by_fit))
    used_channel_names = set().union(*channel_names_by_fit)
    widths = [count * (2 if sampling["validity_flags"] else 1) for count in channel_counts]
    edge_counts = [sample_set["edges"] for sample_set in sample_sets if sample_set["edges"] is not None]
    return {
        "shape": " × ".join([*_format_sample_shape(catalogue, sampling), _format_range(widths)]),
        "channels": _format_range(channel_counts),
        "channel_count": max(channel_counts),
        "edges": f"{_format_range(edge_counts)} × {len(tensor['edge_channels'])}" if edge_counts else "",
        "groups": ", ".join(
            dict.fromkeys(
                channel["group"] for channel in tensor["channels"] if channel["name"] in used_channel_names
            )
        ),
        "samples": fmean(sample_set["samples"] for sample_set in sample_sets),
    }


def _get_sample_metadata(catalogue: DisplayCatalogue, sampling: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [catalogue["samples"][index] for index in sorted(set(sampling["samples"].values()))]


def _find_available_channels(sampling: Mapping[str, Any], tensor: Mapping[str, Any]) -> list[str]:
    """Return the channels that a fit on the displayed cases would select."""
    by_channel = zip(tensor["channels"], *tensor["columns"].values(), strict=True)
    return [channel["name"] for channel, *rows in by_channel if sampling["fixed_channels"] or max(rows) >= 0]


def _format_range(counts: Sequence[int]) -> str:
    return "–".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
