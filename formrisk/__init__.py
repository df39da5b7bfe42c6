"""Predict where a formed part will be defective, before it is made.

Each command has a function here. They are imported lazily, so that `import formrisk` is fast.
Plugins are written against `formrisk.api`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from formrisk.core.errors import FormriskError, InputError

if TYPE_CHECKING:
    from formrisk.audit.diff.bundle_diff import diff
    from formrisk.audit.reproduce.reproduction import reproduce
    from formrisk.audit.verify.verification import verify
    from formrisk.bundle.bundle_reader import Bundle, open_bundle
    from formrisk.demo.plant import write_plant as write_demo
    from formrisk.execution.cache.maintenance import cache_usage, prune_cache
    from formrisk.inference.forming.part_simulation import simulate
    from formrisk.inference.forming.simulation_result import Simulation
    from formrisk.inference.revisions.prediction_comparison import compare_predictions
    from formrisk.pipeline.readiness.file_inspection import inspect
    from formrisk.pipeline.readiness.initialization import init
    from formrisk.pipeline.readiness.manifest_validation import validate
    from formrisk.pipeline.run import run
    from formrisk.pipeline.schemas import schema
    from formrisk.report.report_writer import write_report

__all__ = [
    "Bundle",
    "FormriskError",
    "InputError",
    "Simulation",
    "cache_usage",
    "compare_predictions",
    "diff",
    "init",
    "inspect",
    "open_bundle",
    "prune_cache",
    "reproduce",
    "run",
    "schema",
    "simulate",
    "validate",
    "verify",
    "write_demo",
    "write_report",
]

_LAZY_EXPORTS = {
    "Bundle": "bundle.bundle_reader:Bundle",
    "open_bundle": "bundle.bundle_reader:open_bundle",
    "write_demo": "demo.plant:write_plant",
    "inspect": "pipeline.readiness.file_inspection:inspect",
    "validate": "pipeline.readiness.manifest_validation:validate",
    "run": "pipeline.run:run",
    "simulate": "inference.forming.part_simulation:simulate",
    "Simulation": "inference.forming.simulation_result:Simulation",
    "compare_predictions": "inference.revisions.prediction_comparison:compare_predictions",
    "schema": "pipeline.schemas:schema",
    "cache_usage": "execution.cache.maintenance:cache_usage",
    "prune_cache": "execution.cache.maintenance:prune_cache",
    "write_report": "report.report_writer:write_report",
    "init": "pipeline.readiness.initialization:init",
    "verify": "audit.verify.verification:verify",
    "reproduce": "audit.reproduce.reproduction:reproduce",
    "diff": "audit.diff.bundle_diff:diff",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _LAZY_EXPORTS[name].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
