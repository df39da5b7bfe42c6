"""The stored form of a design's geometry fingerprint. The array names are part of the bundle format."""

from collections.abc import Mapping

import numpy as np

from formrisk.core.arrays import Array
from formrisk.geometry.identity import GeometryFingerprint


def encode_fingerprint(fingerprint: GeometryFingerprint) -> dict[str, Array]:
    return {
        "size_mm": np.asarray(fingerprint.size_mm),
        "centre": fingerprint.centre,
        "radii_mm": fingerprint.radii_mm,
        "axes": fingerprint.axes,
        "landmarks": fingerprint.landmarks,
        "vertices": fingerprint.vertices,
        "triangles": fingerprint.triangles,
        "sag_mm": fingerprint.sag_mm,
        "outline": fingerprint.outline,
        "outline_sharp": fingerprint.outline_sharp,
        "faceted": np.asarray(fingerprint.faceted),
    }


def decode_fingerprint(arrays: Mapping[str, Array]) -> GeometryFingerprint:
    return GeometryFingerprint(
        size_mm=arrays["size_mm"].item(),
        centre=arrays["centre"],
        radii_mm=arrays["radii_mm"],
        axes=arrays["axes"],
        landmarks=arrays["landmarks"],
        vertices=arrays["vertices"],
        triangles=arrays["triangles"],
        sag_mm=arrays["sag_mm"],
        outline=arrays["outline"],
        outline_sharp=arrays["outline_sharp"],
        faceted=arrays["faceted"].item(),
    )
