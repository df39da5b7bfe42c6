from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import field_validator
from scipy.spatial import KDTree

from formrisk.api import Channel, ChannelValues, Links, Raster, Readout, Representation, Samples
from formrisk.api.geometry import readout_from, sample_areas, spread_points
from tests.conformance.faulty import expect_check_failure


class ValidPlugin(Representation):
    kind: ClassVar = "points"
    size: int = 200

    def sample(self, design):
        locations = self.select_locations(design)
        samples = Samples(
            locations,
            design.surface.positions(locations),
            sample_areas(design, locations),
            readout_from(design, locations),
        )
        return replace(samples, **self.get_overrides(samples, design))

    def select_locations(self, design):
        return spread_points(design, self.size)

    def get_overrides(self, samples, design):
        return {}


@expect_check_failure("parameters", "conformance.invalid_example")
class MissingExampleParameter(ValidPlugin):
    angle: float


@expect_check_failure("parameters", "conformance.parameters_change_on_reload")
class NonIdempotentValidator(ValidPlugin):
    example: ClassVar = {"radius": 2}
    radius: float

    @field_validator("radius")
    @classmethod
    def _convert_to_mm(cls, inches):
        return inches * 25.4


@expect_check_failure("samples", "conformance.exception_at", error_type="ZeroDivisionError")
class RaisesException(ValidPlugin):
    def get_overrides(self, samples, design):
        return 1 / 0


@expect_check_failure("samples", "conformance_representations.position_mismatch")
class CentredPositions(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"xyz": samples.xyz - samples.xyz.mean(axis=0)}


@expect_check_failure("samples", "conformance_representations.invalid_areas", min_area_mm2=1)
class UnitAreas(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"area": np.ones(len(samples))}


@expect_check_failure("samples", "conformance_representations.readout_index_out_of_range", max_index=199)
class NegativeIndex(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"readout": replace(samples.readout, index=samples.readout.index - 1)}


@expect_check_failure(
    "structure", "conformance_representations.missing_structure", kind="graph", member="links"
)
class NoLinks(ValidPlugin):
    kind: ClassVar = "graph"


@expect_check_failure("structure", "conformance_representations.duplicate_cell")
class DuplicateCells(ValidPlugin):
    kind: ClassVar = "raster2d"

    def get_overrides(self, samples, design):
        return {"raster": Raster((1, 4, 4), np.zeros((len(samples), 3), int))}


def build_knn_edges(samples):
    neighbours = KDTree(samples.xyz).query(samples.xyz, 5)[1][:, 1:]
    return np.column_stack([np.repeat(np.arange(len(samples)), 4), neighbours.ravel()])


@expect_check_failure("structure", "conformance_representations.asymmetric_edges")
class AsymmetricEdges(NoLinks):
    def get_overrides(self, samples, design):
        edges = build_knn_edges(samples)
        return {"links": Links(edges, ChannelValues.unknown((), len(edges)))}


@expect_check_failure("thin wall", "conformance_representations.edges_cross_wall", wall_mm=2)
class EdgesCrossWall(NoLinks):
    def get_overrides(self, samples, design):
        directed_edges = build_knn_edges(samples)
        edges = np.vstack([directed_edges, directed_edges[:, ::-1]])
        return {"links": Links(edges, ChannelValues.unknown((), len(edges)))}


@expect_check_failure("readout weights", "conformance_representations.unnormalized_readout")
class UnnormalisedReadout(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"readout": replace(samples.readout, weight=samples.readout.weight * 0.9)}


@expect_check_failure("readout weights", "conformance_representations.negative_readout_weight", weight=-0.2)
class NegativeReadoutWeight(ValidPlugin):
    def get_overrides(self, samples, design):
        weight = np.tile([1.2, -0.2], (len(design.grid), 1))
        return {"readout": Readout(samples.readout.index[:, :2], weight, samples.readout.covered)}


@expect_check_failure("coverage", "conformance_representations.distant_covered_nodes")
class CoversDistantNodes(ValidPlugin):
    def select_locations(self, design):
        return design.grid.locations[np.argsort(design.grid.xyz[:, 0])[: self.size]]


@expect_check_failure("coverage", "conformance_representations.invalid_uncovered_rows")
class InvalidUncoveredRows(ValidPlugin):
    def get_overrides(self, samples, design):
        covered = np.arange(len(design.grid)) % 2 == 0
        return {"readout": Readout(samples.readout.index * covered[:, None], samples.readout.weight, covered)}


@expect_check_failure("channels", "conformance_data.undeclared_channels", declared=[], returned=["height"])
class UndeclaredChannel(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"channels": ChannelValues.of([Channel("height", "mm", "depth")], samples.xyz[:, 2:])}


@expect_check_failure("size", "conformance_representations.size_ignored", size=200, other_size=400)
class FixedSize(ValidPlugin):
    def select_locations(self, design):
        return spread_points(design, 100)


@expect_check_failure("determinism", "conformance.not_deterministic", calls=["sample()"])
class Unseeded(ValidPlugin):
    def select_locations(self, design):
        return design.grid.locations[np.random.default_rng().permutation(len(design.grid))[: self.size]]


@expect_check_failure("save and load", "conformance.not_serializable", method="sample")
class UnserializableMetadata(ValidPlugin):
    def get_overrides(self, samples, design):
        return {"facts": {"tree": KDTree(samples.xyz)}}


@expect_check_failure("arguments untouched", "conformance.arguments_modified", method="sample")
class ModifiesDrawDirection(ValidPlugin):
    def get_overrides(self, samples, design):
        design.draw_direction[:] *= -1
        return {}
