import pytest

from formrisk.conformance import check_plugins
from formrisk.core import registry

BUILTIN_PLUGINS = [
    (kind, name)
    for kind in registry.PLUGIN_KINDS
    for name in registry.get_plugin_names(kind)
    if any(origin.distribution == "formrisk" for origin in registry.get_plugin_origins(kind, name))
]


def get_inapplicable_checks(kind, cls):
    """Return the names of the checks that do not apply, given the plugin's declarations."""
    if kind == "representations" and cls.kind != "graph":
        return {"thin wall"}
    if kind == "targets" and not cls.uses_scan:
        return {"masked values"}
    return {"presets"} if kind == "models" and not cls.presets else set()


def test_every_kind_has_a_builtin_plugin():
    assert {kind for kind, _ in BUILTIN_PLUGINS} == set(registry.PLUGIN_KINDS)


@pytest.mark.parametrize(("kind", "name"), BUILTIN_PLUGINS)
def test_builtin_plugin_passes_all_applicable_checks(kind, name):
    (results,) = check_plugins([name], kind)
    assert not [(result.check, result.detail) for result in results if result.state == "failed"]
    assert {result.check for result in results if result.state != "passed"} == get_inapplicable_checks(
        kind, registry.load_plugin(kind, name)
    )
