"""A sheet with no bending stiffness, under pressure and heat: its physical inputs and its operators.

Units are mm, N and MPa. The CAD surface is the unloaded configuration.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy import sparse

from formrisk.core.arrays import Arrays, Bools, Floats
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message
from formrisk.core.residual_contract import Acts, Given, Need, Quantity, Residual
from formrisk.core.surface import Design
from formrisk.geometry.geodesic import distance_from
from formrisk.physics.basis_functions import ModeCount, orthonormal, smooth_shapes
from formrisk.physics.boundary_conditions import lacks_fixture, on_fixture, on_rim
from formrisk.physics.finite_elements import (
    TriangleElements,
    build_covering_elements,
    extrapolate_to_vertices,
)
from formrisk.physics.heat import TEMPERATURE_NEED, THICKNESS_NEED


class LoadedSheet(Residual):
    """The parameters and operators of `membrane`. A subclass defines the cost."""

    displacement: str | None = Field(None, description="The target with the displacement vector.")
    temperature: str | None = Field(None, description="The target with the temperature, if it is predicted.")
    temperature_c: Quantity = Field(None, description="The sheet's temperature, unless `temperature` is set.")
    thickness_mm: Quantity = Field(None, description="The unloaded sheet's thickness.")
    modulus_mpa: tuple[tuple[float, PositiveFloat], ...] | None = Field(
        None, min_length=1, description="Young's modulus against temperature, as rows of [°C, MPa]."
    )
    poisson: Quantity = Field(None, description="Poisson's ratio.")
    expansion_per_k: Quantity = Field(None, description="The linear thermal expansion coefficient, or 0.")
    unstrained_c: Quantity = Field(None, description="With expansion: the temperature at the CAD's size.")
    pressure_kpa: Quantity = Field(None, description="The pressure difference across the sheet.")
    pushes: Literal["along_normal", "against_normal"] | None = Field(
        None, description="The direction of a positive pressure: along_normal or against_normal."
    )
    pressure_history: tuple[tuple[float, float], ...] | None = Field(
        None,
        min_length=1,
        description="For a displacement history: rows of [seconds, fraction of the pressure].",
    )
    clamped: Literal["rim", "fixture", "none"] | None = Field(
        None, description="Where the sheet cannot move: at its `rim`, at the `fixture`, or `none`."
    )
    contact: Literal["tool", "none"] | None = Field(
        None, description="Whether the pressure pushes the sheet towards a `tool`, or there is `none`."
    )
    gap_mm: Quantity = Field(None, description="With a tool: its distance along the sheet's normal.")
    contact_mpa_mm: Quantity = Field(None, description="With a tool: its pressure for each mm of overlap.")
    friction: Quantity = Field(None, description="With a tool: Coulomb's coefficient.")
    fixture_mm: PositiveFloat = Field(1.0, description="The maximum fixture distance that counts as clamped.")
    modes: ModeCount = 48

    @model_validator(mode="after")
    def _check_consistency(self) -> "LoadedSheet":
        if self.temperature is not None and self.temperature_c is not None:
            raise ValueError(Message("physics.conflicting_temperatures"))
        for name in ("modulus_mpa", "pressure_history"):
            if any(next_row[0] <= row[0] for row, next_row in pairwise(getattr(self, name) or ())):
                raise ValueError(Message("physics.rows_not_increasing", parameter=name))
        return self

    def acts_on(self) -> Mapping[str, Acts]:
        temperature = {"temperature": Acts("°C")} if self.temperature is not None else {}
        return {"displacement": Acts("mm", vector=True)} | temperature

    def needs(self) -> Mapping[str, Need]:
        needs = {"temperature_c": TEMPERATURE_NEED} if self.temperature is None else {}
        needs |= {"thickness_mm": THICKNESS_NEED, "modulus_mpa": Need(), "poisson": Need("", 0, 0.5)}
        needs["expansion_per_k"] = Need("1/K", -0.01, 0.01)
        if self.expansion_per_k != 0:
            needs["unstrained_c"] = TEMPERATURE_NEED
        needs |= {"pressure_kpa": Need("kPa"), "pushes": Need(), "clamped": Need(), "contact": Need()}
        if self.contact != "none":
            needs |= {"gap_mm": Need("mm", 0), "contact_mpa_mm": Need("MPa/mm", 0), "friction": Need("", 0)}
        return needs

    def lacks(self, inputs: Inputs, times: tuple[float, ...], has_fixture: bool) -> Iterator[Message]:
        if self.clamped == "fixture":
            yield from lacks_fixture(inputs, has_fixture)
        rows = self.pressure_history
        if times and not (rows and rows[0][0] <= times[0] and rows[-1][0] >= times[-1]):
            yield Message("physics.requires_pressure_history", start_s=times[0], end_s=times[-1])

    def prepare(self, design: Design, given: Given) -> Arrays:
        grid, values = design.grid, given.values
        elements, to_elements = build_covering_elements(design)
        is_clamped = self._find_clamped_vertices(design, given.inputs)
        clamp = extrapolate_to_vertices(design, is_clamped)
        basis = orthonormal(
            smooth_shapes(design, self.modes) * self._compute_clamp_taper(design, is_clamped), grid.area
        )
        pressure_sign = 1 if self.pushes == "along_normal" else -1
        pressure = pressure_sign * values["pressure_kpa"] * 1e-3
        pressure_fractions = np.ones(1)
        if given.times and self.pressure_history:
            pressure_fractions = np.interp(given.times, *np.transpose(self.pressure_history))

        def average_over_elements(name: str) -> Floats:
            return values.get(name, np.zeros(len(grid)))[elements.corners].mean(axis=1)

        volume, poisson = (
            elements.area * average_over_elements("thickness_mm"),
            average_over_elements("poisson"),
        )
        # The mass term keeps the matrix nonsingular for an unclamped sheet.
        tension_stiffness = (
            basis.T @ (elements.assemble_stiffness(np.ones(len(grid))) @ basis)
            + np.eye(self.modes) / grid.area.sum()
        )
        operators = {
            "share": grid.area / grid.area.sum(),
            "shapes": basis,
            "corners": elements.corners,
            "slopes": elements.shape_gradients,
            "normal": elements.normal,
            "volume": volume,
            "poisson": poisson,
            "expansion": average_over_elements("expansion_per_k"),
            "unstrained": average_over_elements("unstrained_c"),
            "pressure": pressure[elements.corners].mean(axis=1) * elements.area,
            "pressure_shares": pressure_fractions[None],
            "stretching": _assemble_stretching_stiffness(elements, volume, poisson, basis)[None],
            "tension": np.kron(np.eye(3), tension_stiffness)[None] * values["thickness_mm"].mean(),
            "load_mpa": np.abs(pressure / values["thickness_mm"]).mean(keepdims=True)
            * np.sqrt(grid.area.sum()),
            "clamp_share": clamp.has_vertex / max(clamp.has_vertex.sum(), 1),
            **_encode_sparse_matrix("to_clamp", clamp.matrix),
            **_encode_sparse_matrix("to_facets", to_elements),
        }
        if self.temperature is None:
            operators["temperature"] = values["temperature_c"]
        if self.contact == "tool":
            # Use the area on which the pressure acts, so that full tool support gives a zero residual.
            loaded_mm2 = np.bincount(elements.corners.ravel(), np.repeat(elements.area / 3, 3), len(grid))
            operators |= {
                "towards_tool": grid.normal
                * np.where(pressure == 0, pressure_sign, np.sign(pressure))[:, None],
                "gap": values["gap_mm"],
                "contact": values["contact_mpa_mm"] * loaded_mm2,
                "friction": values["friction"],
            }
        return operators

    def _find_clamped_vertices(self, design: Design, inputs: Inputs) -> Bools:
        if self.clamped == "none":
            return np.zeros(len(design.surface.vertices), bool)
        return on_rim(design) if self.clamped == "rim" else on_fixture(design, inputs, self.fixture_mm)

    def _compute_clamp_taper(self, design: Design, is_clamped: Bools) -> Floats:
        """Return (N, 1) weights that taper the basis to zero at the clamp, whose reaction is unknown."""
        grid = design.grid
        if not is_clamped.any():
            return np.ones((len(grid), 1))
        clamped_nodes = np.unique(grid.vertex_node[is_clamped])
        distance_mm = distance_from(design, grid.locations[clamped_nodes])
        distance_mm[clamped_nodes] = 0
        return np.tanh(distance_mm / np.sqrt(grid.area.sum() / self.modes))[:, None]


def _assemble_stretching_stiffness(
    elements: TriangleElements, volume: Floats, poisson: Floats, basis: Floats
) -> Floats:
    """Return the (3k, 3k) plane-stress stiffness of k `basis` functions, for small strain and E = 1."""
    gradients = [elements.build_gradient_matrix(axis) @ basis for axis in range(3)]
    shear, dilatation = volume / (2 + 2 * poisson), volume * poisson / (1 - poisson**2)

    def build_block(d: int, e: int) -> Floats:
        in_plane = shear * ((d == e) - elements.normal[:, d] * elements.normal[:, e])
        shear_block = sum((gradient.T * in_plane) @ gradient for gradient in gradients)
        return (
            shear_block
            + (gradients[d].T * dilatation) @ gradients[e]
            + (gradients[e].T * shear) @ gradients[d]
        )

    return np.block([[build_block(d, e) for e in range(3)] for d in range(3)])


def _encode_sparse_matrix(name: str, matrix: sparse.csr_array) -> Arrays:
    """Return `matrix` as COO indices and weights, a format that zero padding does not affect."""
    coo = matrix.tocoo()
    return {f"{name}_places": np.column_stack([coo.row, coo.col]), f"{name}_weights": coo.data}
