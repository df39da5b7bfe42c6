import sys

import pytest

from formrisk.core import registry
from formrisk.core.errors import InputError
from formrisk.manifest.load import load_plan
from tests.manifest.manifest_text import MANIFEST_HEADER

THIRD_PARTY_MODULE = """
from typing import ClassVar
from formrisk.core.plugin_contracts import Network, Sweep

class Wide(Network):
    kinds: ClassVar = ("points",)
    sweep: ClassVar = Sweep("width", "w")
    presets: ClassVar = {"large": {"width": 64, "depth": 9}}
    width: int = 8
    depth: int = 2
    gated: bool = False
    def module(self): ...

class ReservedField(Wide):
    masks: int = 1

class UnsupportedType(Wide):
    model_config = {"arbitrary_types_allowed": True}
    handle: memoryview | None = None
"""
THIRD_PARTY_ENTRY_POINTS = """
[formrisk.models]
wide = third_party_models:Wide
reserved_field = third_party_models:ReservedField
unsupported_type = third_party_models:UnsupportedType
broken = third_party_missing_module:Model
"""


@pytest.fixture
def load_manifest_plan(tmp_path):
    """Return a function that loads `header + text`. With the default header, `text` starts on line 3."""

    def load_text(text="", *overrides, header=MANIFEST_HEADER):
        (tmp_path / "manifest.yaml").write_text(header + text, encoding="utf-8")
        return load_plan(tmp_path / "manifest.yaml", overrides)

    return load_text


@pytest.fixture
def collect_manifest_errors(load_manifest_plan):
    def collect_errors(*args, **kwargs):
        with pytest.raises(InputError) as caught:
            load_manifest_plan(*args, **kwargs)
        return caught.value.messages

    return collect_errors


@pytest.fixture
def third_party_plugins(tmp_path):
    """Install one valid third-party model and three invalid ones."""
    dist_info = tmp_path / "site" / "acme-2.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 2.0\n")
    (dist_info / "entry_points.txt").write_text(THIRD_PARTY_ENTRY_POINTS)
    (dist_info.parent / "third_party_models.py").write_text(THIRD_PARTY_MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(dist_info.parent)
        registry.refresh_entry_points()
        yield
    sys.modules.pop("third_party_models", None)
    registry.refresh_entry_points()
