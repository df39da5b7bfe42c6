"""Resolves the plugin names and the kind from the command line to installed plugins."""

from collections.abc import Sequence

from formrisk.core import registry
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.messages import Message


def to_singular(kind: str) -> str:
    return kind.removesuffix("es" if kind.endswith("sses") else "s")


def parse_plugin_kind(text: str) -> str:
    """Return the registry's name for the plugin kind `text`, which may be singular or plural."""
    for kind in registry.PLUGIN_KINDS:
        if text.casefold() in (kind, to_singular(kind)):
            return kind
    raise InputError(
        Message(
            "plugins.unknown_kind",
            kind=text,
            suggestion=build_suggestion(text, map(to_singular, registry.PLUGIN_KINDS)),
        )
    )


def select_plugins(names: Sequence[str], kind: str | None) -> list[tuple[str, str]]:
    """Return (kind, name) for each installed plugin in `names`, or for all if `names` is empty."""
    kinds = list(registry.PLUGIN_KINDS) if kind is None else [parse_plugin_kind(kind)]
    installed = [
        (plugin_kind, name) for plugin_kind in kinds for name in registry.get_plugin_names(plugin_kind)
    ]
    installed_names = {name for _, name in installed}
    if unknown_names := [name for name in names if name not in installed_names]:
        suggestions = {name: build_suggestion(name, installed_names) for name in unknown_names}
        raise InputError(
            *(
                Message("plugins.unknown_plugin", name=name, suggestion=suggestion)
                if kind is None
                else Message("plugins.not_installed", name=name, kind=kinds[0], suggestion=suggestion)
                for name, suggestion in suggestions.items()
            )
        )
    return [(plugin_kind, name) for plugin_kind, name in installed if name in names or not names]
