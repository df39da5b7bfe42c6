"""Computes the digest of a run's results, which does not depend on when or where it ran.

Users store these digests, so the hashed data is part of the bundle format. The digest covers decoded content,
and so does not depend on file compression or row order.
"""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from formrisk.bundle import format_1
from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.calibration_files import CONSTANTS_TABLE, MECHANISMS_TABLE
from formrisk.core.arrays import Array
from formrisk.core.messages import Message

_ARRAY_DIRECTORIES = ("grids", "targets", "predictions", "robustness")
DIGEST_TABLES = ("scores.csv", "robustness.csv", CONSTANTS_TABLE, MECHANISMS_TABLE)


def compute_results_digest(bundle: Bundle) -> str:
    """Return the SHA-256 of the grids, targets, exclusions, folds, fits, weights, predictions and scores."""
    return compute_json_digest(_compute_result_hashes(bundle))


def compute_comparable_hashes(a: Bundle, b: Bundle) -> tuple[dict[str, str], dict[str, str]]:
    """Return the result hashes of both bundles. Reasons are omitted if only one is of format 1."""
    omit_reasons = format_1.is_format_1(a) != format_1.is_format_1(b)
    return _compute_result_hashes(a, omit_reasons=omit_reasons), _compute_result_hashes(
        b, omit_reasons=omit_reasons
    )


def _compute_result_hashes(bundle: Bundle, *, omit_reasons: bool = False) -> dict[str, str]:
    """Return the hash of each part of the results, keyed by file name or provenance key.

    A message is hashed as its code and parameters. With `omit_reasons`, the hashes do not depend on the
    bundle format, and are not those of the digest.
    """
    provenance = bundle.provenance
    rows_by_name = {
        "folds": provenance["folds"],
        "exclusions": [[exclusion["case"], exclusion["target"]] for exclusion in provenance["exclusions"]],
        "fits": [
            [fit[key] for key in ("split", "fold", "experiment", "seed", "state")] for fit in bundle.fits
        ],
    }
    for name in filter(bundle.has_file, DIGEST_TABLES):
        if omit_reasons:
            rows_by_name[name] = list(
                map(format_1.remove_note_reason, format_1.read_score_rows(bundle, name))
            )
        else:
            rows_by_name[name] = bundle.read_rows(name)
    hashes = {
        name: compute_json_digest(sorted(map(compute_json_digest, table_rows)))
        for name, table_rows in rows_by_name.items()
    }
    hashes |= {
        name: compute_json_digest(compute_array_hashes(bundle.read_arrays(name)))
        for name in iter_array_files(bundle, *_ARRAY_DIRECTORIES)
    }
    for name in filter(None, (fit["weights"] for fit in bundle.fits)):
        arrays, description = bundle.read_weights(name)
        if omit_reasons:
            description = format_1.remove_description_messages(description)
        hashes[name] = compute_json_digest([compute_array_hashes(arrays), description])
    return hashes


def compute_array_hashes(arrays: Mapping[str, Array]) -> dict[str, list[Any]]:
    return {
        name: [array.dtype.str, array.shape, sha256(np.ascontiguousarray(array).tobytes()).hexdigest()]
        for name, array in arrays.items()
    }


def compute_json_digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=Message.to_json)
    return sha256(text.encode()).hexdigest()


def iter_array_files(bundle: Bundle, *directories: str) -> Iterator[str]:
    for directory in directories:
        if not (bundle.directory / directory).is_symlink():
            yield from bundle.find_files(f"{directory}/**/*.npz")
