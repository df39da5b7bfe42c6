"""Serialises plain data as YAML that both formrisk and YAML 1.1 parsers read back unchanged."""

from collections.abc import Mapping
from typing import Any

import yaml

from formrisk.manifest.scalars import SCALAR_PATTERNS


class _Dumper(yaml.SafeDumper):
    """Quotes every string that YAML 1.1 or 1.2 would resolve to another type."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.Node:
    # Outside double quotes, Unicode line separators would be folded into spaces.
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _represent_string)
for _tag, _pattern, _ in SCALAR_PATTERNS:
    _Dumper.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", _pattern, None)


def dump_yaml(data: Mapping[str, Any]) -> str:
    """Return `data` as YAML text, preserving key order."""
    return yaml.dump(
        dict(data), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
