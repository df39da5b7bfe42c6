"""Compares the code, libraries and platform of a run with another run or with this installation."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.bundle_writer import get_compression_versions
from formrisk.core import registry
from formrisk.core.file_hashes import source_sha256
from formrisk.core.records import value_record
from formrisk.execution.environment import get_library_versions, get_platform_metadata, get_top_level_package


@value_record
class ValueChange:
    """A changed value. `before` or `after` is None if the value is absent on that side."""

    name: str
    before: Any
    after: Any


def find_value_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[ValueChange]:
    return [
        ValueChange(name, before.get(name), after.get(name))
        for name in dict.fromkeys([*before, *after])
        if before.get(name) != after.get(name)
    ]


def find_plugin_changes(before: Bundle, after: Bundle) -> list[ValueChange]:
    """Return the changes in distribution versions, followed by the plugins that only one run used."""
    plugin_distributions = (
        {
            f"{plugin['kind']}.{plugin['name']}": plugin["distribution"]
            for plugin in bundle.provenance["plugins"]
        }
        for bundle in (before, after)
    )
    return find_value_changes(
        _get_recorded_versions(before), _get_recorded_versions(after)
    ) + find_value_changes(*plugin_distributions)


def find_version_changes(before: Bundle, after: Bundle) -> list[ValueChange]:
    return find_value_changes(
        *(bundle.provenance["platform"] | bundle.provenance["libraries"] for bundle in (before, after))
    )


def find_code_changes(bundle: Bundle) -> list[ValueChange]:
    """Return the changes from the environment of `bundle` to this one, for entries present in both."""
    recorded = _get_recorded_versions(bundle)
    libraries = get_library_versions(["formrisk"])
    installed = _format_distribution_versions(list(_iter_installed_distributions(bundle)))
    changes = find_value_changes(recorded, installed) + find_value_changes(
        bundle.provenance["libraries"], libraries
    )
    changes += find_value_changes(
        bundle.provenance["platform"], get_platform_metadata() | get_compression_versions()
    )
    return [change for change in changes if change.before and change.after]


def _get_recorded_versions(bundle: Bundle) -> dict[str, str]:
    return _format_distribution_versions(bundle.provenance["plugins"])


def _format_distribution_versions(plugins: list[dict[str, str]]) -> dict[str, str]:
    return {
        plugin["distribution"]: f"{plugin['version']} (source {plugin['source_sha256'][:12]})"
        for plugin in plugins
    }


def _iter_installed_distributions(bundle: Bundle) -> Iterator[dict[str, str]]:
    origins = {
        origin.distribution: origin
        for plugin in bundle.provenance["plugins"]
        if plugin["kind"] in registry.PLUGIN_KINDS
        for origin in registry.get_plugin_origins(plugin["kind"], plugin["name"])
    }
    for name, origin in origins.items():
        if find_spec(package := get_top_level_package(origin.module)):
            yield {"distribution": name, "version": origin.version, "source_sha256": source_sha256(package)}
