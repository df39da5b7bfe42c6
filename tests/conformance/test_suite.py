import json
from importlib import import_module

import pytest

from formrisk.conformance import assert_conforms, check_plugins
from formrisk.conformance.suite import build_checks
from formrisk.core import registry
from formrisk.core.message_storage import decode_document
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Estimator
from tests.conformance.faulty import FAULTY_PLUGINS
from tests.support.messages import assert_message

MODULES = {kind: import_module(f"tests.conformance.faulty.{kind}") for kind in registry.PLUGIN_KINDS}
VALID_PLUGINS = [
    *((kind, module.ValidPlugin) for kind, module in MODULES.items()),
    ("models", MODULES["models"].ValidEstimator),
]


def format_parameter_id(value):
    return value.__name__ if isinstance(value, type) else "" if isinstance(value, dict) else value


def build_default_checks(kind, cls):
    return build_checks(kind, cls())


@pytest.fixture
def register_plugin(install_plugin):
    return lambda kind, cls: install_plugin("acme", kind, custom=f"{cls.__module__}:{cls.__name__}")


@pytest.mark.parametrize(
    ("kind", "cls", "check", "code", "parameters"), FAULTY_PLUGINS, ids=format_parameter_id
)
def test_faulty_plugin_fails_the_expected_check(register_plugin, kind, cls, check, code, parameters):
    register_plugin(kind, cls)
    (results,) = check_plugins(["custom"])
    result = next(result for result in results if result.check == check)
    assert result.state == "failed"
    message = assert_message(result.detail, code, **parameters)
    assert str(message) in str(result.detail)
    if code == "conformance.exception_at":
        assert message.parameters["location"].startswith(f"{kind}.py:")


@pytest.mark.parametrize(("kind", "cls"), VALID_PLUGINS, ids=format_parameter_id)
def test_valid_plugin_passes_and_every_check_has_a_faulty_plugin(register_plugin, kind, cls):
    register_plugin(kind, cls)
    assert_conforms("custom")
    is_estimator = issubclass(cls, Estimator)
    covered_checks = {
        check
        for faulty_kind, faulty_class, check, *_ in FAULTY_PLUGINS
        if faulty_kind == kind and issubclass(faulty_class, Estimator) == is_estimator
    }
    common_model_checks = {"prepare", "presets"} if is_estimator else set()
    assert set(build_default_checks(kind, cls)) - common_model_checks <= covered_checks


def test_failed_check_raises_assertion_error_and_sets_exit_status(register_plugin, run_cli):
    register_plugin("metrics", MODULES["metrics"].WrongDirection)
    (results,) = check_plugins(["custom"])
    (detail,) = (result.detail for result in results if result.state == "failed")
    assert detail.code == "conformance_evaluation.wrong_direction"
    with pytest.raises(AssertionError) as caught:
        assert_conforms("custom")
    assert str(caught.value) == f"custom, direction: {detail}"
    status, output = run_cli("plugins", "check", "custom", "--json")
    documents, _ = json.JSONDecoder().raw_decode(output)
    (document,) = (document for document in documents if document["state"] == "failed")
    assert (status, document["detail"], decode_document(document)["detail"]) == (1, str(detail), detail)
    status, output = run_cli("plugins", "check", "--kind", "metric")
    assert status == 1 and "direction: FAILED" in output and "mae (metrics): 7 passed" in output
    status, output = run_cli("plugins", "check", "mae", "--json")
    assert status == 0 and {result["state"] for result in json.loads(output)} == {"passed"}


def test_checks_are_not_run_after_a_failed_prerequisite(register_plugin):
    register_plugin("metrics", MODULES["metrics"].ReturnsArray)
    (results,) = check_plugins(["custom"])
    assert {(result.state, result.detail) for result in results[2:]} == {
        ("not run", Message("conformance.prerequisite_failed", check="score"))
    }


class TargetWithMessageInDetails(MODULES["targets"].ValidPlugin):
    def get_overrides(self, label, evidence):
        return {"details": {"note": Message("text.no_choices")}}


def test_label_details_may_contain_a_message(register_plugin):
    register_plugin("targets", TargetWithMessageInDetails)
    assert_conforms("custom")


def test_parameters_override_the_example(register_plugin):
    register_plugin("representations", MODULES["representations"].MissingExampleParameter)
    assert_conforms("custom", parameters={"angle": 3})
