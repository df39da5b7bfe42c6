"""Determines which scores of two bundles are comparable."""

from collections import defaultdict
from collections.abc import Iterator

from formrisk.audit.bundle_metadata import BundleMetadata, find_manifest_key
from formrisk.bundle.results_digest import compute_array_hashes
from formrisk.core.messages import Message
from formrisk.core.output_names import get_target_name


class Comparability:
    """The reasons why scores are not comparable.

    A split, output, region or metric that is in only one bundle is ignored.
    """

    def __init__(self, a: BundleMetadata, b: BundleMetadata) -> None:
        self._a, self._b = a, b
        global_mismatches = list(self._find_global_mismatches())
        mismatches_by_kind = {
            "split": dict(self._find_split_mismatches()),
            "target": dict(self._find_target_mismatches()),
            "region": dict(self._find_region_mismatches()),
            "metric": dict(self._find_metric_mismatches()),
        }
        self._has_global_mismatch = bool(global_mismatches)
        self._mismatches_by_kind = mismatches_by_kind
        # Different cases or grids imply different folds and labels, so those are not listed as well.
        self.reasons = global_mismatches or list(
            dict.fromkeys(reason for reasons in mismatches_by_kind.values() for reason in reasons.values())
        )
        if _read_score_keys(a).isdisjoint(_read_score_keys(b)):
            self.reasons.append(Message("audit.no_common_scores"))

    def is_comparable(self, **names: str) -> bool:
        return not self._has_global_mismatch and not any(
            name in self._mismatches_by_kind[kind] for kind, name in names.items()
        )

    def _find_global_mismatches(self) -> Iterator[Message]:
        a, b = self._a, self._b
        if a.manifest["task"] != b.manifest["task"]:
            yield Message("audit.tasks_differ", first=a.manifest["task"], second=b.manifest["task"])
        if unmatched_cases := a.cases.keys() ^ b.cases.keys():
            yield Message("audit.cases_differ", cases=unmatched_cases)
        common_cases = a.cases.keys() & b.cases.keys()
        reassigned_cases = [
            case for case in common_cases if a.cases[case]["design"] != b.cases[case]["design"]
        ]
        if reassigned_cases:
            yield Message("audit.case_designs_differ", cases=sorted(reassigned_cases))
        designs = a.bundle.index["designs"].keys() & b.bundle.index["designs"].keys()
        differing_designs = {
            design
            for design in designs
            if compute_array_hashes(a.bundle.grid(design)) != compute_array_hashes(b.bundle.grid(design))
        }
        if differing_designs:
            yield Message("audit.grids_differ", designs=differing_designs)

    def _find_split_mismatches(self) -> Iterator[tuple[str, Message]]:
        for split in sorted(self._a.folds.keys() & self._b.folds.keys()):
            first, second = (
                {(frozenset(fold.train), frozenset(fold.test)) for fold in metadata.folds[split]}
                for metadata in (self._a, self._b)
            )
            if first != second:
                yield split, Message("audit.folds_differ", split=split)

    def _find_target_mismatches(self) -> Iterator[tuple[str, Message]]:
        first, second = (metadata.bundle.index["targets"] for metadata in (self._a, self._b))
        outputs, differing_cases = first.keys() & second.keys(), defaultdict(set)
        for case in self._a.cases.keys() & self._b.cases.keys():
            labels = self._a.read_labels(case), self._b.read_labels(case)
            for name in outputs:
                hashes_a, hashes_b = (
                    compute_array_hashes({"": case_labels[name].values, "mask": case_labels[name].mask})
                    if name in case_labels
                    else None
                    for case_labels in labels
                )
                if hashes_a != hashes_b:
                    differing_cases[name].add(case)
        for name in sorted(outputs):
            target_name = get_target_name(name)
            if name in differing_cases:
                reported_name = target_name if target_name in differing_cases else name
                yield (
                    name,
                    Message(
                        "audit.labels_differ", target=reported_name, cases=differing_cases[reported_name]
                    ),
                )
            elif any(
                first[name].get(key) != second[name].get(key) for key in ("kind", "unit", "classes", "times")
            ):
                yield name, Message("audit.target_definitions_differ", target=name)

    def _find_region_mismatches(self) -> Iterator[tuple[str, Message]]:
        first, second = self._a.manifest["regions"], self._b.manifest["regions"]
        for name in sorted(first.keys() & second.keys()):
            if first[name] != second[name]:
                yield name, Message("audit.regions_differ", region=name)

    def _find_metric_mismatches(self) -> Iterator[tuple[str, Message]]:
        first, second = map(_read_metric_definitions, (self._a, self._b))
        for name in sorted(first.keys() & second.keys()):
            if first[name] != second[name]:
                yield name, Message("audit.metrics_differ", metric=name)


def _read_score_keys(metadata: BundleMetadata) -> set[tuple[str, str, str]]:
    return {(row["split"], row["target"], row["metric"]) for row in metadata.bundle.table("summary.csv")}


def _read_metric_definitions(metadata: BundleMetadata) -> dict[str, object]:
    """Return the definition of each metric by its name in the score tables.

    Built-in metrics have no source hash, because their definition is fixed within a bundle format.
    """
    source_hashes = {
        plugin["name"]: plugin["source_sha256"]
        for plugin in metadata.bundle.provenance["plugins"]
        if plugin["kind"] == "metrics" and plugin["distribution"] != "formrisk"
    }
    entries = {
        entry["name"]: (entry, source_hashes.get(entry["type"])) for entry in metadata.manifest["metrics"]
    }
    return {name: entries.get(find_manifest_key(name, entries)) for _, _, name in _read_score_keys(metadata)}
