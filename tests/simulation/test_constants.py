from dataclasses import asdict, fields
from itertools import pairwise

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.special import erfcx

from formrisk.core.forming_constants import get_constant_defaults, get_constant_definitions, list_materials
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.records import digest, from_bytes, to_bytes
from formrisk.core.validation_errors import get_validation_reason
from formrisk.simulation.constants import list_calibration_priors, resolve_constants
from formrisk.simulation.hot_material import compute_freeze_times, compute_hardening, compute_shear_moduli
from formrisk.simulation.recipe import FormingConstants
from tests.support.messages import assert_message

ABS = resolve_constants(Forming(material="abs")).constants


def test_data_file_defines_each_constant_and_material():
    assert list(get_constant_definitions()) == [field.name for field in fields(FormingConstants)]
    assert list_materials() == ["abs", "hips", "pp", "tpo", "pet", "pc", "pmma"]


@pytest.mark.parametrize("material", list_materials())
def test_each_default_has_a_basis_and_a_valid_range(material):
    forming = Forming(material=material)
    defaults, assumptions = get_constant_defaults(material), resolve_constants(forming).assumptions
    assert len(defaults) == len(get_constant_definitions())
    for (name, default), assumption in zip(defaults.items(), assumptions, strict=True):
        low, high = default.plausible_range
        assert low < default.value < high
        assert get_constant_definitions()[name].scale == "linear" or low > 0
        assert (assumption.key, assumption.value) == (f"constants.{name}", default.value)
        assert str(assumption.basis).startswith(("Source: ", "Assumed: "))
    # Every combination of plausible values is valid, so a calibration can sample them independently.
    for parity in (0, 1):
        values = {
            name: defaults[name].plausible_range[(index + parity) % 2] for index, name in enumerate(defaults)
        }
        Forming(material=material, constants=values)


@pytest.mark.parametrize(
    ("name", "material"),
    [
        ("ABS", "abs"),
        ("High-Impact Polystyrene", "hips"),
        ("A-PET", "pet"),
        ("Acrylic", "pmma"),
        ("아크릴", "pmma"),
    ],
)
def test_material_names_ignore_case_and_have_aliases(name, material):
    assert Forming(material=name).base_material == material


def test_overridden_constant_is_neither_assumed_nor_calibrated():
    forming = Forming(material="grade 7", based_on="ABS", constants={"friction": 0.2})
    resolved = resolve_constants(forming)
    assert asdict(resolved.constants) == asdict(ABS) | {"friction": 0.2}
    assert "constants.friction" not in [assumption.key for assumption in resolved.assumptions]
    assert [prior.name for prior in list_calibration_priors(forming, "emissivity") if prior.is_fixed] == [
        "friction"
    ]


def test_material_can_be_defined_by_its_constants_alone():
    pc = asdict(resolve_constants(Forming(material="pc")).constants)
    material_constants = dict(list(pc.items())[: list(pc).index("emissivity")])
    assert asdict(resolve_constants(Forming(material="PEI", constants=material_constants)).constants) == pc


@pytest.mark.parametrize(
    ("parameters", "path", "code"),
    [
        ({"material": "PVC"}, ("material",), "forming.unknown_material"),
        ({"material": "PVC", "based_on": "vinyl"}, ("based_on",), "forming.unknown_base_material"),
        ({"based_on": "pc"}, ("based_on",), "forming.redundant_base_material"),
        ({"constants": {"frction": 1}}, ("constants", "frction"), "forming.unknown_key"),
        (
            {"constants": {"density_kg_m3": 1.05}},
            ("constants", "density_kg_m3"),
            "forming.constant_out_of_limits",
        ),
        (
            {"constants": {"forming_temperature_c": 200}},
            ("constants", "forming_temperature_c"),
            "forming.unordered_temperatures",
        ),
        ({"constants": {"solid_modulus_mpa": 0.1}}, ("constants",), "forming.unordered_moduli"),
        ({"conditions": {"vacuum": "1 bar"}}, ("conditions", "vacuum"), "forming.unknown_key"),
        ({"conditions": {"pressure": " "}}, ("conditions", "pressure"), "forming.empty_condition"),
        (
            {"conditions": {"sheet_temperature": "150 °C", "heating_time": "9 s"}},
            ("conditions", "heating_time"),
            "forming.unused_condition",
        ),
        ({"pressure_reference": "gauge"}, ("pressure_reference",), "forming.unused_pressure_reference"),
    ],
)
def test_invalid_settings_are_refused_at_their_key(parameters, path, code):
    with pytest.raises(ValidationError) as caught:
        Forming(**{"material": "abs"} | parameters)
    (detail,) = caught.value.errors()
    assert detail["loc"] == path
    assert_message(get_validation_reason(detail), code)


def test_forming_is_stored_and_hashed_with_the_inputs():
    inputs = Inputs(
        forming=Forming(material="pp", conditions={"pressure": "진공"}, constants={"friction": 0.5})
    )
    assert from_bytes(to_bytes(inputs)).forming == inputs.forming
    assert digest(inputs) != digest(Inputs(forming=Forming(material="pp")))


@pytest.mark.parametrize("material", list_materials())
def test_modulus_falls_from_the_solid_value_through_the_forming_window(material):
    constants = resolve_constants(Forming(material=material)).constants
    temperatures_c = np.array(
        [
            -20,
            constants.freeze_temperature_c,
            constants.min_forming_temperature_c,
            constants.forming_temperature_c,
            constants.max_forming_temperature_c,
            1000,
        ]
    )
    cold, solid, low, nominal, high, melt = compute_shear_moduli(temperatures_c, constants)
    assert cold == solid == pytest.approx(constants.solid_modulus_mpa)
    assert nominal == pytest.approx(constants.shear_modulus_mpa)
    assert melt == pytest.approx(nominal / 30)
    assert low / high == pytest.approx({"pp": 30, "tpo": 30, "pmma": 5}.get(material, 10), rel=0.1)
    assert all(first > second for first, second in pairwise([solid, low, nominal, high, melt]))
    hardening = compute_hardening(temperatures_c, constants)
    assert hardening[3] == pytest.approx(constants.hardening)
    assert hardening[0] == hardening[2] > hardening[4] == hardening[5]


def test_freeze_time_cools_a_half_space_to_the_freeze_temperature():
    cold_s, hot_s = compute_freeze_times(np.array([90.0, 160.0]), 50, ABS)
    effusivity = np.sqrt(ABS.conductivity_w_m_k * ABS.density_kg_m3 * ABS.specific_heat_j_kg_k)
    surface_c = 50 + 110 * erfcx(ABS.contact_conductance_w_m2_k * np.sqrt(hot_s) / effusivity)
    assert surface_c == pytest.approx(ABS.freeze_temperature_c, abs=0.05)
    assert cold_s == 0
    assert np.isinf(compute_freeze_times(np.array([160.0]), 120, ABS))
