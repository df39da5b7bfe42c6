"""Problems with exact solutions, on the grids that formrisk makes from STEP files."""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.optimize import fsolve

from formrisk.core.inputs import Inputs, PointField
from formrisk.core.labels import Output
from formrisk.physics.residual_inputs import prepare_case
from formrisk.training.physics_heat import HeatBalance
from formrisk.training.physics_membrane import Membrane
from formrisk.training.residual_tensors import build_residual_tensors, compute_residual_cost
from tests.support.shapes import build_shape_design

STEEL = {
    **{"temperature": "field", "thickness_mm": 2, "density_kg_m3": 7800, "heat_capacity_j_kgk": 500},
    **{"conductivity_w_mk": 50, "initial_c": 20, "convection_w_m2k": 10, "air_c": 20},
    **{"heaters": "none", "contact": "none"},
}
PLASTIC = {
    **{"displacement": "field", "temperature_c": 130, "thickness_mm": 2, "poisson": 0.4},
    **{"modulus_mpa": [[100, 100], [160, 4]], "expansion_per_k": 1e-4, "unstrained_c": 30},
    **{"pressure_kpa": 60, "pushes": "along_normal", "clamped": "none", "contact": "none"},
}
MODULUS_MPA, THERMAL_STRAIN = 20, 0.01  # of PLASTIC at 130 °C
VECTOR_OUTPUT = Output("continuous", "mm", components=("x", "y", "z"))


@dataclass
class AnalyticProblem:
    residual: object
    design: object
    output: Output
    exact: np.ndarray
    incorrect: np.ndarray = None
    inputs: Inputs = None

    def __post_init__(self):
        inputs, outputs = self.inputs or Inputs(), {"field": self.output}
        prepared = prepare_case(self.residual, self.design, inputs, outputs, np.eye(3))
        self.tensors = build_residual_tensors(prepared)
        self.std = np.sqrt(self.exact.var(axis=0).mean())
        self._compute_error = jax.jit(self.residual.compute_error)

    def compute_error(self, field):
        """Return the residual's estimate of the error of `field`, in the field's unit."""
        operators = self.tensors.operators
        temperature_arguments = [operators["temperature"]] if "temperature" in operators else []
        return np.asarray(self._compute_error(field.astype(np.float32), *temperature_arguments, operators))

    def compute_relative_error(self, field):
        """Return the RMS of the estimated error, divided by the exact field's standard deviation."""
        return compute_rms(self.compute_error(field)) / self.std

    def compute_cost(self, field):
        return float(jax.jit(self._compute_cost)(field.astype(np.float32), self.tensors))

    def _compute_cost(self, field, tensors):
        return compute_residual_cost(self.residual, {"field": field}, {"field": self.std}, tensors)


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def build_history_output(times):
    return Output("continuous", "°C", times=tuple(map(float, times)))


def build_cooling_problem(shape, node_count):
    """Build one mode that decays by conduction and convection. `incorrect` has half the conductivity."""
    design = build_shape_design(shape, node_count)
    x, y, z = design.grid.xyz.T / 1000
    if shape == "plate":
        mode, rate = np.cos(np.pi * x / 0.2) * np.cos(np.pi * y / 0.1), np.pi**2 * (1 / 0.2**2 + 1 / 0.1**2)
    else:
        mode, rate = (3 * (z / 0.05) ** 2 - 1) / 2 + x * y / 0.05**2, 6 / 0.05**2
    times = np.linspace(0, 60, round(np.sqrt(node_count) / 4) + 1)[1:]

    def compute_field(conductivity):
        decay = (conductivity * rate + 2 * 10 / 0.002) / (7800 * 500)
        return 20 + 50 * np.outer(mode, np.exp(-decay * times))

    inputs = Inputs(fields={"start_c": PointField(design.grid.xyz, 20 + 50 * mode)})
    residual = HeatBalance(**STEEL | {"initial_c": "start_c"})
    return AnalyticProblem(
        residual, design, build_history_output(times), compute_field(50), compute_field(25), inputs
    )


def compute_stretches(shape, pressure_mpa):
    """Return the hoop and meridional stretch of PLASTIC, by Laplace's law and St Venant-Kirchhoff."""

    def compute_imbalance(stretch):
        strain = (stretch**2 - 1) / 2 - THERMAL_STRAIN
        hoop, meridional = MODULUS_MPA * 2 / (1 - 0.4**2) * (strain + 0.4 * strain[::-1])
        if shape == "sphere":
            return [hoop - pressure_mpa * 50 * stretch[0] / 2, stretch[0] - stretch[1]]
        # The tube has open ends. Axial stretch increases the wall area on which the pressure acts.
        return [hoop - pressure_mpa * 30 * stretch[1], meridional]

    return fsolve(compute_imbalance, np.ones(2))


def build_inflation_problem(shape, node_count):
    """Build a heated sphere or open tube under pressure. `incorrect` is the field of half the pressure."""
    design = build_shape_design(shape, node_count)
    offset = design.grid.xyz - (0, 0, 0 if shape == "sphere" else 50)
    normals_point_outward = (design.grid.normal * offset).sum() > 0

    def compute_field(pressure_mpa):
        return offset * (compute_stretches(shape, pressure_mpa)[[0, 0, 1]] - 1)

    residual = Membrane(**PLASTIC | {"pushes": "along_normal" if normals_point_outward else "against_normal"})
    return AnalyticProblem(residual, design, VECTOR_OUTPUT, compute_field(0.06), compute_field(0.03))


PROBLEMS = {
    "cooling plate": lambda node_count: build_cooling_problem("plate", node_count),
    "cooling sphere": lambda node_count: build_cooling_problem("sphere", node_count),
    "inflated sphere": lambda node_count: build_inflation_problem("sphere", node_count),
    "inflated cylinder": lambda node_count: build_inflation_problem("cylinder", node_count),
}
