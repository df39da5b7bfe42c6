"""Attributes each hotspot to a simulated mechanism, and finds the heater zones that its material sees."""

from collections.abc import Sequence

import numpy as np

from formrisk.core.arrays import Floats, Ints, section
from formrisk.core.errors import FormriskError
from formrisk.core.forming_response import CONSTANT_ROLES, MECHANISMS, FormingResponse
from formrisk.core.records import record
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.jobs import Exclusion
from formrisk.inference.explanation.explanation_records import LEARNED_CAUSE, LIMIT_INTERVAL, MechanismState
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.defect_link import compute_class_fractions
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.pipeline.stages.simulation_jobs import SimulationJob, load_tool
from formrisk.simulation.radiation import view_factors
from formrisk.simulation.recipe import Oven

# The fraction of a hotspot's risk that a mechanism must account for, near its limit and elsewhere.
_MIN_RISK_FRACTION_NEAR_LIMIT, _MIN_RISK_FRACTION = 0.05, 0.5
_DISTANCE_ROLE = CONSTANT_ROLES.index("distance")


@record
class HotspotQuery:
    nodes: Ints  # the peak, then its neighbours
    defect_type: str  # empty for a defect of any type


@record
class SimulatedHotspot:
    node: int  # of `HotspotQuery.nodes`, the one at which a mechanism is most probable
    mechanisms: Sequence[MechanismState]  # most probable first; none where the sheet does not reach
    view_fractions: Sequence[Floats | None] = ()  # (Z,) for each heater bank; None without a layout


def read_calibration(cache: Cache, weight_key: CacheKey, target: str) -> Calibration | None:
    return read_state_calibrations(section(cache[weight_key].arrays, "model/")).get(target)


def select_cause(mechanisms: Sequence[MechanismState], risk: float) -> str:
    """Return the first of `mechanisms` that accounts for `risk`, or `LEARNED_CAUSE`."""
    for state in mechanisms:
        min_fraction = _MIN_RISK_FRACTION_NEAR_LIMIT if state.is_near_limit else _MIN_RISK_FRACTION
        if state.probability >= min_fraction * risk:
            return state.name
    return LEARNED_CAUSE


@record
class HotspotCauseJob:
    """Reads the mechanisms from one case's ensemble, and traces the material with one more simulation."""

    weight_keys: tuple[CacheKey, ...]  # of fits that have a calibration of `target`
    target: str
    response: CacheKey
    simulation: SimulationJob  # with the tool of `build_ensemble_tools`
    coordinates: tuple[tuple[int, Floats], ...]  # of the calibrated constants, by setup ID
    queries: tuple[HotspotQuery, ...]

    @property
    def affinity(self) -> str:
        return self.simulation.tool

    def run(self, cache: Cache) -> list[SimulatedHotspot]:
        response: FormingResponse = cache[self.response]
        calibrations = [read_calibration(cache, key, self.target) for key in self.weight_keys]
        hotspots = measure_mechanisms(list(filter(None, calibrations)), response, self.queries)
        if (source_xy := self._trace_material(cache)) is None:
            return hotspots
        point = dict(self.coordinates).get(response.setup_id, np.zeros(len(CONSTANT_ROLES)))
        distance_mm = float(response.priors[_DISTANCE_ROLE].to_value(point[_DISTANCE_ROLE]))
        oven = self.simulation.recipe.heating
        assert isinstance(oven, Oven)
        return [
            SimulatedHotspot(
                hotspot.node,
                hotspot.mechanisms,
                [
                    compute_view_fractions(source_xy[hotspot.node], bank.footprints_mm, distance_mm)
                    for bank in oven.banks
                ],
            )
            for hotspot in hotspots
        ]

    def _trace_material(self, cache: Cache) -> Floats | None:
        """Return `FormingResult.source_xy`, or None without a heater layout or if the simulation fails."""
        job, oven = self.simulation, self.simulation.recipe.heating
        if not isinstance(oven, Oven) or all(bank.footprints_mm is None for bank in oven.banks):
            return None
        from formrisk.simulation.ensemble import simulate_point_response  # imports Numba

        if isinstance(tooling := load_tool(cache.directory, job.tool), Exclusion):
            return None
        try:
            _, result = simulate_point_response(
                job.placement.load_design(cache), tooling, job.forming, job.recipe, dict(self.coordinates)
            )
        except FormriskError:
            return None
        return result.source_xy


def compute_view_fractions(xy: Floats, footprints_mm: Floats | None, distance_mm: float) -> Floats | None:
    """Return each zone's fraction (Z,) of the view from the point `xy` of the flat sheet, if it is known."""
    if footprints_mm is None or not np.isfinite(xy).all():
        return None
    (factors,) = view_factors(np.array([[*xy, 0.0]]), np.array([[0.0, 0.0, 1.0]]), footprints_mm, distance_mm)
    return np.asarray(factors / factors.sum())


def measure_mechanisms(
    calibrations: Sequence[Calibration], response: FormingResponse, queries: Sequence[HotspotQuery]
) -> list[SimulatedHotspot]:
    """Return the mechanisms of each query, with the posteriors of `calibrations` pooled."""
    fields = [calibration.predict_fields(response) for calibration in calibrations]
    limit_samples = np.concatenate([calibration.compute_limits(response) for calibration in calibrations])
    tail = (1 - LIMIT_INTERVAL) / 2
    limits = np.maximum(np.quantile(limit_samples, [0.5, tail, 1 - tail], axis=0), 0).T
    hotspots = []
    for query in queries:
        if not len(nodes := query.nodes[response.is_reached[query.nodes]]):
            hotspots.append(SimulatedHotspot(int(query.nodes[0]), []))
            continue
        probabilities = np.mean(
            [
                fit_fields.by_mechanism[:, nodes] * _compute_type_fractions(calibration, query.defect_type)
                for calibration, fit_fields in zip(calibrations, fields, strict=True)
            ],
            axis=0,
        )
        index = int(probabilities.max(axis=0).argmax())
        values = np.mean([fit_fields.quantities[:, nodes[index]] for fit_fields in fields], axis=0)
        states = [
            MechanismState(name, *map(float, (values[row], *limits[row], probabilities[row, index])))
            for row, name in enumerate(MECHANISMS)
        ]
        hotspots.append(
            SimulatedHotspot(int(nodes[index]), sorted(states, key=lambda state: -state.probability))
        )
    return hotspots


def _compute_type_fractions(calibration: Calibration, defect_type: str) -> Floats:
    """Return the fraction (mechanisms, 1) of each mechanism's defects that are listed as `defect_type`."""
    # The class with an empty name has the rare types, whereas an empty `defect_type` stands for all types.
    class_name = defect_type if defect_type in calibration.classes else ""
    if not defect_type or class_name not in calibration.classes:
        return np.ones((len(MECHANISMS), 1))
    fractions = compute_class_fractions(np, calibration.parameters).mean(axis=0)
    return np.asarray(fractions[:, [calibration.classes.index(class_name)]])
