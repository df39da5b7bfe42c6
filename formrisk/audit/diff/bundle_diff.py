"""Compares two bundles: their inputs, settings and versions, and their scores where comparable."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.diff.comparability import Comparability
from formrisk.audit.diff.paired_differences import (
    PairedDifference,
    compute_paired_differences,
    match_experiments,
)
from formrisk.audit.environment_diff import (
    ValueChange,
    find_plugin_changes,
    find_value_changes,
    find_version_changes,
)
from formrisk.audit.raw_files import get_data_hashes
from formrisk.bundle.bundle_reader import Bundle, open_bundle
from formrisk.bundle.results_digest import compute_comparable_hashes
from formrisk.core.errors import InputError
from formrisk.core.message_storage import encode_document
from formrisk.core.messages import Message
from formrisk.core.records import record


@record
class BundleDiff:
    """The differences from the first bundle to the second."""

    identical: bool  # whether the results have the same digest, apart from a difference in bundle format
    inputs: Sequence[ValueChange]
    settings: Sequence[ValueChange]
    plugins: Sequence[ValueChange]
    versions: Sequence[ValueChange]
    obstacles: Sequence[Message]  # why some scores, or all, cannot be compared
    paired: Sequence[PairedDifference]  # only for comparable scores
    unmatched: Sequence[ValueChange]  # experiments that are in only one bundle

    @property
    def comparable(self) -> bool:
        """Whether both scored the same cases on the same grids, targets and folds, by the same metrics."""
        return not self.obstacles

    def as_json(self) -> dict[str, Any]:
        list_keys = ("inputs", "settings", "plugins", "versions", "paired", "unmatched")
        summary = {"identical": self.identical, "comparable": self.comparable, "obstacles": self.obstacles}
        changes_by_key = {name: [vars(item) for item in getattr(self, name)] for name in list_keys}
        return dict(encode_document(summary | changes_by_key))


def diff(a: Path | str | Bundle, b: Path | str | Bundle) -> BundleDiff:
    """Compare two bundles. Their content is not verified: use `verify` for that."""
    first, second = (source if isinstance(source, Bundle) else open_bundle(source) for source in (a, b))
    for bundle in (first, second):
        if not bundle.is_finished:
            raise InputError(Message("audit.unfinished_bundle", directory=bundle.directory))
    try:
        return _compare_bundles(BundleMetadata(first), BundleMetadata(second))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            Message(
                "audit.corrupt_bundle_pair", first=first.directory, second=second.directory, cause=repr(error)
            )
        ) from error


def _compare_bundles(a: BundleMetadata, b: BundleMetadata) -> BundleDiff:
    comparability, matched = Comparability(a, b), match_experiments(a, b)
    paired = list(compute_paired_differences(a, b, matched, comparability))
    hashes_a, hashes_b = compute_comparable_hashes(a.bundle, b.bundle)
    return BundleDiff(
        identical=hashes_a == hashes_b,
        inputs=_find_input_changes(a.bundle, b.bundle),
        settings=list(_find_setting_changes(a.manifest, b.manifest)),
        plugins=find_plugin_changes(a.bundle, b.bundle),
        versions=find_version_changes(a.bundle, b.bundle),
        obstacles=comparability.reasons,
        paired=paired,
        unmatched=[
            *(ValueChange(name, "there", None) for name in a.experiments if name not in matched),
            *(ValueChange(name, None, "there") for name in b.experiments if name not in matched.values()),
        ],
    )


def _find_input_changes(a: Bundle, b: Bundle) -> list[ValueChange]:
    """Return the added, removed and modified input files. A moved file is not reported."""
    before, after = (
        {path: sha256[:12] for path, sha256 in get_data_hashes(bundle).items()} for bundle in (a, b)
    )
    removed = {(Path(path).name, sha256) for path, sha256 in before.items() if path not in after}
    moved = removed & {(Path(path).name, sha256) for path, sha256 in after.items() if path not in before}
    return [
        change
        for change in find_value_changes(before, after)
        if (change.before and change.after)
        or (Path(change.name).name, change.before or change.after) not in moved
    ]


def _find_setting_changes(before: Any, after: Any, key: str = "") -> Iterator[ValueChange]:
    """Yield changes by dotted key, as for --set. An entry in only one manifest is a single change."""
    if before == after:
        return
    if (first := _index_plugins_by_name(before)) and (second := _index_plugins_by_name(after)):
        if list(first) != list(second):  # order matters: the first metric determines the verdict
            yield ValueChange(key, list(first), list(second))
        for name in (name for name in first if name in second):
            yield from _find_setting_changes(first[name], second[name], f"{key}.{name}")
    elif isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from _find_setting_changes(
                before.get(name), after.get(name), f"{key}.{name}" if key else name
            )
    else:
        yield ValueChange(key, before, after)


def _index_plugins_by_name(value: Any) -> dict[str, Any]:
    """Index a list of plugin entries, such as the metrics, by name. Any other value gives an empty dict."""
    is_plugin_list = isinstance(value, list) and all(
        isinstance(entry, dict) and "type" in entry for entry in value
    )
    return {entry.get("name", entry["type"]): entry for entry in value} if is_plugin_list else {}
