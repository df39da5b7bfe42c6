"""Discovers plugins through entry points, and imports each one only when it is requested."""

import inspect
from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from formrisk.core import plugin_contracts
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.messages import Message
from formrisk.core.records import record

PLUGIN_KINDS: dict[str, type[plugin_contracts.Plugin]] = {
    "datasets": plugin_contracts.Dataset,
    "targets": plugin_contracts.Target,
    "channels": plugin_contracts.ChannelSet,
    "representations": plugin_contracts.Representation,
    "models": plugin_contracts.Model,
    "losses": plugin_contracts.Loss,
    "splits": plugin_contracts.Split,
    "metrics": plugin_contracts.Metric,
}


@record
class PluginOrigin:
    """The distribution and module that provide a plugin. It is available without importing the plugin."""

    kind: str
    name: str
    distribution: str
    version: str
    module: str


@cache
def _discover_entry_points() -> dict[str, dict[str, list[EntryPoint]]]:
    installed = entry_points()
    entry_points_by_kind: dict[str, dict[str, list[EntryPoint]]] = {
        kind: defaultdict(list) for kind in PLUGIN_KINDS
    }
    for kind in PLUGIN_KINDS:
        for entry_point in installed.select(group=f"formrisk.{kind}"):
            entry_points_by_kind[kind][entry_point.name].append(entry_point)
    return entry_points_by_kind


def refresh_entry_points() -> None:
    """Clear the entry point cache, so that a plugin installed while the interpreter runs is discovered."""
    _discover_entry_points.cache_clear()


def get_plugin_names(kind: str) -> list[str]:
    return sorted(_discover_entry_points()[kind])


def get_plugin_origins(kind: str, name: str) -> list[PluginOrigin]:
    """Return one origin per distribution that registers `name`. More than one is a name conflict."""
    return [
        PluginOrigin(
            kind,
            name,
            entry_point.dist.name if entry_point.dist else "",
            entry_point.dist.version if entry_point.dist else "",
            entry_point.module,
        )
        for entry_point in _discover_entry_points()[kind].get(name, [])
    ]


def load_plugin(kind: str, name: str) -> type[plugin_contracts.Plugin]:
    """Import and return the plugin's class. Raises `InputError` if it is missing, ambiguous or invalid."""
    origins = get_plugin_origins(kind, name)
    if not origins:
        raise InputError(
            Message(
                "plugins.not_installed",
                name=name,
                kind=kind,
                suggestion=build_suggestion(name, get_plugin_names(kind)),
            )
        )
    if len(origins) > 1:
        distributions = sorted(f"{origin.distribution} {origin.version}" for origin in origins)
        raise InputError(Message("plugins.name_conflict", name=name, kind=kind, distributions=distributions))
    distribution = origins[0].distribution
    try:
        plugin_class = _discover_entry_points()[kind][name][0].load()
    except (Exception, SystemExit) as error:
        raise InputError(
            Message(
                "plugins.import_failed",
                name=name,
                distribution=distribution,
                error_type=type(error).__name__,
                reason=str(error),
            )
        ) from error
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, PLUGIN_KINDS[kind])):
        raise InputError(
            Message(
                "plugins.wrong_base_class",
                name=name,
                distribution=distribution,
                base_class=PLUGIN_KINDS[kind].__name__,
            )
        )
    if issubclass(plugin_class, plugin_contracts.Model) and not issubclass(
        plugin_class, plugin_contracts.Network | plugin_contracts.Estimator
    ):
        raise InputError(Message("plugins.wrong_model_base_class", name=name, distribution=distribution))
    if inspect.isabstract(plugin_class):
        raise InputError(
            Message(
                "plugins.missing_methods",
                name=name,
                distribution=distribution,
                methods=sorted(plugin_class.__abstractmethods__),
            )
        )
    class_variables = {name for base in plugin_class.__mro__ for name in getattr(base, "__class_vars__", ())}
    if missing_variables := sorted(name for name in class_variables if not hasattr(plugin_class, name)):
        raise InputError(
            Message(
                "plugins.missing_class_variables",
                name=name,
                distribution=distribution,
                variables=missing_variables,
            )
        )
    return plugin_class
