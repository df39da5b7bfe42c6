"""Read CAD files as surfaces and designs."""

from formrisk.intake.cad.cad_reader import CAD_SUFFIXES, Cad, CadDesign, read_cad, read_design
from formrisk.intake.cad.kernel import require_opencascade
from formrisk.intake.cad.source_files import find_cad_sources

__all__ = [
    "CAD_SUFFIXES",
    "Cad",
    "CadDesign",
    "find_cad_sources",
    "read_cad",
    "read_design",
    "require_opencascade",
]
