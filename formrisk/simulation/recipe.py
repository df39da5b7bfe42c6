"""The numbers that one simulation needs, in fixed units."""

from typing import Literal

from formrisk.core.arrays import Floats
from formrisk.core.records import record, value_record

ZoneUnit = Literal["°C", "%"]  # a temperature, or a percentage of the rated power
DEFAULT_AMBIENT_C = 23.0


@value_record
class FormingConstants:
    """The constants of the material, the oven and the contact. `resolve_constants` builds them.

    `core/forming_constants.toml` describes each one.
    """

    density_kg_m3: float
    specific_heat_j_kg_k: float
    conductivity_w_m_k: float
    freeze_temperature_c: float
    min_forming_temperature_c: float
    forming_temperature_c: float
    max_forming_temperature_c: float
    degradation_temperature_c: float
    shear_modulus_mpa: float
    softening_k: float
    solid_modulus_mpa: float
    hardening: float
    hardening_softening_k: float
    emissivity: float
    rated_flux_kw_m2: float
    heater_distance_mm: float
    edge_loss: float
    convection_w_m2_k: float
    friction: float
    plug_friction: float
    contact_conductance_w_m2_k: float
    forming_time_s: float
    stroke_time_s: float


@record
class HeaterBank:
    """One layer of Z heater zones."""

    # (Z, 4) x_min, x_max, y_min, y_max in the machine frame. With None, the layer heats uniformly.
    footprints_mm: Floats | None
    settings: Floats  # (Z,) all finite
    unit: ZoneUnit


@record
class Oven:
    banks: tuple[HeaterBank, ...]
    heating_time_s: float
    transfer_time_s: float
    ambient_temperature_c: float
    is_heating_time_derived: bool = False  # from the forming temperature, because no reading gives it


@record
class Recipe:
    """The conditions of one run. `resolve_recipe` builds them."""

    sheet_thickness_mm: float
    pressure_kpa: float  # the final pressure difference; positive for vacuum too
    mould_temperature_c: float
    heating: Oven | float  # a number is the sheet's uniform temperature in °C
