"""Conformance checks for representations."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from pydantic import ValidationError
from scipy.spatial import KDTree

from formrisk.conformance.assertions import (
    CheckNotApplicableError,
    Checks,
    require_arguments_unmodified,
    require_array,
    require_condition,
    require_deterministic,
    require_serializable,
)
from formrisk.conformance.kinds.channel_checks import require_declared_channels
from formrisk.conformance.reference_parts import PLATE, TRAY, WALL_THICKNESS_MM, load_test_part
from formrisk.core.errors import InputError
from formrisk.core.messages import Message, Text
from formrisk.core.plugin_contracts import Representation
from formrisk.core.records import digest
from formrisk.core.samples import Links, Raster, Samples
from formrisk.core.surface import Design
from formrisk.geometry.geodesic import nearest_covered

MAX_READOUT_DISTANCE_SPACINGS = 3
_RASTER_AXIS_COUNTS = {"raster2d": 3, "raster3d": 4, "patches": 3}


def build_checks(representation: Representation) -> Checks:
    checker = _RepresentationChecker(representation)
    return {
        "samples": checker.check_samples,
        "structure": checker.check_structure,
        "readout weights": checker.check_readout_weights,
        "coverage": checker.check_coverage,
        "thin wall": checker.check_thin_wall,
        "channels": checker.check_channels,
        "size": checker.check_size,
        "determinism": lambda: require_deterministic(
            lambda: representation.sample(load_test_part(TRAY)), "sample"
        ),
        "save and load": lambda: require_serializable(checker.tray_samples, "sample"),
        "arguments untouched": lambda: require_arguments_unmodified(
            representation.sample, "sample", load_test_part(TRAY)
        ),
    }


class _RepresentationChecker:
    def __init__(self, representation: Representation) -> None:
        self.representation = representation

    @cached_property
    def tray_samples(self) -> Samples:
        return self.representation.sample(load_test_part(TRAY))

    @cached_property
    def plate_samples(self) -> Samples | InputError:
        """The samples of the plate, or the error if the representation rejects meshes without CAD faces."""
        try:
            return self.representation.sample(load_test_part(PLATE))
        except InputError as error:
            return error

    def _iter_sampled_parts(self) -> Iterator[tuple[Message, Design, Samples]]:
        yield TRAY, load_test_part(TRAY), self.tray_samples
        if not isinstance(self.plate_samples, InputError):
            yield PLATE, load_test_part(PLATE), self.plate_samples

    def check_samples(self) -> Text:
        for part_name, design, samples in self._iter_sampled_parts():
            require_condition(
                isinstance(samples, Samples), Message("conformance_representations.invalid_samples")
            )
            sample_count = len(samples)
            require_condition(sample_count, Message("conformance_representations.no_samples", part=part_name))
            locations, readout, node_count = samples.locations, samples.readout, len(design.grid)
            require_array(locations.triangle, "locations.triangle", (sample_count,), "integers")
            require_array(locations.barycentric, "locations.barycentric", (sample_count, 3), "floats")
            require_array(samples.xyz, "xyz", (sample_count, 3), "floats")
            require_array(samples.area, "area", (sample_count,), "floats")
            require_array(readout.index, "readout.index", (node_count, None), "integers")
            require_array(readout.weight, "readout.weight", readout.index.shape, "floats")
            require_array(readout.covered, "readout.covered", (node_count,), "booleans")
            require_condition(
                readout.index.size and readout.index.min() >= 0 and readout.index.max() < sample_count,
                Message("conformance_representations.readout_index_out_of_range", max_index=sample_count - 1),
            )
            require_condition(
                locations.barycentric.min() > -1e-5
                and np.allclose(locations.barycentric.sum(axis=1), 1, atol=1e-5),
                Message("conformance_representations.invalid_barycentric"),
            )
            require_condition(
                np.allclose(samples.xyz, design.surface.positions(locations), rtol=0, atol=0.01),
                Message("conformance_representations.position_mismatch", part=part_name),
            )
            area_fraction = samples.area.sum() / design.grid.area.sum()
            require_condition(
                samples.area.min() > 0 and abs(area_fraction - 1) < 0.05,
                Message(
                    "conformance_representations.invalid_areas",
                    part=part_name,
                    min_area_mm2=samples.area.min(),
                    area_fraction=area_fraction,
                ),
            )
        if isinstance(self.plate_samples, InputError):
            return Message(
                "conformance.part_unsupported",
                checked_part=TRAY,
                rejected_part=PLATE,
                reason=self.plate_samples.message,
            )
        return ""

    def check_structure(self) -> None:
        kind = self.representation.kind
        for _, _, samples in self._iter_sampled_parts():
            links, raster = samples.links, samples.raster
            for member, value, is_required in (
                ("links", links, kind in ("graph", "patches")),
                ("raster", raster, kind in _RASTER_AXIS_COUNTS),
            ):
                if is_required:
                    require_condition(
                        value is not None,
                        Message("conformance_representations.missing_structure", kind=kind, member=member),
                    )
                else:
                    require_condition(
                        value is None,
                        Message("conformance_representations.unexpected_structure", kind=kind, member=member),
                    )
            if raster:
                _require_cells(raster, len(samples), _RASTER_AXIS_COUNTS[kind])
            if links:
                _require_edges(links, raster.shape[0] if raster else len(samples))

    def check_readout_weights(self) -> None:
        for part_name, _, samples in self._iter_sampled_parts():
            weight = samples.readout.weight
            require_condition(
                weight.min() >= 0,
                Message(
                    "conformance_representations.negative_readout_weight", part=part_name, weight=weight.min()
                ),
            )
            row_sums = weight.sum(axis=1)
            require_condition(
                np.allclose(row_sums, 1, atol=1e-4),
                Message(
                    "conformance_representations.unnormalized_readout",
                    part=part_name,
                    min_sum=row_sums.min(),
                    max_sum=row_sums.max(),
                ),
            )

    def check_coverage(self) -> None:
        for part_name, design, samples in self._iter_sampled_parts():
            grid, readout = design.grid, samples.readout
            require_condition(
                readout.covered.any(), Message("conformance_representations.no_covered_nodes", part=part_name)
            )
            distance_mm = np.linalg.norm(samples.xyz[readout.index] - grid.xyz[:, None], axis=2)
            neighbour_distance_mm = KDTree(samples.xyz).query(samples.xyz, [min(5, len(samples))])[0][:, 0]
            spacing_mm = (
                np.maximum(readout(neighbour_distance_mm), np.sqrt(samples.area.mean())) + grid.spacing_mm
            )
            is_distant = readout.covered & (
                (distance_mm * readout.weight).sum(axis=1) > MAX_READOUT_DISTANCE_SPACINGS * spacing_mm
            )
            require_condition(
                not is_distant.any(),
                Message(
                    "conformance_representations.distant_covered_nodes",
                    part=part_name,
                    count=is_distant.sum(),
                ),
            )
            readout_xyz = readout(samples.xyz)
            matches_nearest_covered = np.isclose(
                readout_xyz, readout_xyz[nearest_covered(grid, readout.covered)], rtol=0, atol=0.01
            )
            require_condition(
                matches_nearest_covered.all(),
                Message("conformance_representations.invalid_uncovered_rows", part=part_name),
            )

    def check_thin_wall(self) -> None:
        if self.representation.kind != "graph":
            raise CheckNotApplicableError(Message("conformance_representations.not_a_graph"))
        if isinstance(samples := self.plate_samples, InputError):
            raise CheckNotApplicableError(Message("conformance_representations.part_rejected", part=PLATE))
        assert samples.links is not None
        design = load_test_part(PLATE)
        normal_along_draw = design.surface.normals(samples.locations) @ design.draw_direction
        rim_xyz = design.surface.vertices[design.surface.junction_edges.ravel()]
        rim_distance_mm = KDTree(rim_xyz).query(samples.xyz)[0]
        is_interior = rim_distance_mm > 2 * np.sqrt(samples.area.mean()) + design.grid.spacing_mm
        if not is_interior.any():
            raise CheckNotApplicableError(Message("conformance_representations.samples_near_rim"))
        edges = samples.links.edges
        crosses_wall = (normal_along_draw[edges].prod(axis=1) < -0.5) & is_interior[edges].all(axis=1)
        require_condition(
            not crosses_wall.any(),
            Message(
                "conformance_representations.edges_cross_wall",
                count=crosses_wall.sum(),
                wall_mm=WALL_THICKNESS_MM,
            ),
        )

    def check_channels(self) -> None:
        for _, _, samples in self._iter_sampled_parts():
            values_and_row_counts = [] if samples.channels is None else [(samples.channels, len(samples))]
            if links := samples.links:
                values_and_row_counts.append((links.channels, len(links.edges)))
            require_declared_channels(self.representation.channels(), values_and_row_counts)
            require_condition(
                not links or links.channels.valid.all(),
                Message("conformance_representations.invalid_link_channels"),
            )

    def check_size(self) -> None:
        parameters, size = self.representation.model_dump(by_alias=True), self.representation.size
        try:
            resized = self.representation.model_validate(parameters | {"size": size * 2})
        except ValidationError:
            resized = self.representation.model_validate(parameters | {"size": size // 2})
        require_condition(
            digest(resized.sample(load_test_part(TRAY)).xyz) != digest(self.tray_samples.xyz),
            Message("conformance_representations.size_ignored", size=size, other_size=resized.size),
        )


def _require_cells(raster: Raster, sample_count: int, axis_count: int) -> None:
    require_condition(
        len(raster.shape) == axis_count,
        Message(
            "conformance_representations.invalid_raster_shape", axis_count=axis_count, shape=raster.shape
        ),
    )
    require_array(raster.cells, "raster.cells", (sample_count, axis_count), "integers")
    require_condition(
        (raster.cells >= 0).all() and (raster.cells < np.array([raster.shape])).all(),
        Message("conformance_representations.cells_out_of_range", shape=raster.shape),
    )
    require_condition(
        len(np.unique(raster.cells, axis=0)) == sample_count,
        Message("conformance_representations.duplicate_cell"),
    )


def _require_edges(links: Links, node_count: int) -> None:
    edges = links.edges
    require_array(edges, "links.edges", (None, 2), "integers")
    require_condition(
        ((edges >= 0) & (edges < node_count)).all(),
        Message("conformance_representations.edges_out_of_range", max_index=node_count - 1),
    )
    pairs = set(map(tuple, edges.tolist()))
    require_condition(
        pairs == {(receiver, sender) for sender, receiver in pairs},
        Message("conformance_representations.asymmetric_edges"),
    )
