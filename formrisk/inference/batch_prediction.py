"""Implements `formrisk predict` for one or more parts and recipes."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.output_directory import open_output_directory
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.execution.runner import JobRunner, ProgressCallback
from formrisk.inference.explanation.prediction_explainer import add_explanations
from formrisk.inference.export.prediction_export import write_predictions
from formrisk.inference.prediction import Prediction
from formrisk.inference.prediction_options import PathArgument, PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.revisions.prediction_comparison import attach_comparisons


def predict_scenarios(
    bundle: Bundle,
    cad_files: Sequence[PathArgument],
    sheet_files: Sequence[PathArgument],
    out: PathArgument | None,
    is_single_recipe: bool,
    *,
    remedies: bool | None = None,
    hotspots: Sequence[int] = (),
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
    **option_values: Any,
) -> list[Prediction]:
    """Return a prediction for each part under each recipe, and write the files to `out` if it is set."""
    if hotspots and remedies is False:
        raise InputError(Message("explain.hotspot_without_remedies"))
    options = PredictionOptions(**option_values)
    runner = JobRunner(jobs, progress)
    with runner, ExitStack() as stack:
        writer = (
            None
            if out is None
            else stack.enter_context(open_output_directory(Path(out), bundle.directory, overwrite))
        )
        predictor = BundlePredictor(bundle, options, runner)
        scenarios = predictor.build_scenarios(cad_files, sheet_files)
        if is_single_recipe and len(scenarios.recipes) > 1:
            raise InputError(Message("predict.multiple_recipes", recipes=list(scenarios.recipes)))
        predictions = predictor.predict(scenarios)
        predictions = add_explanations(predictor, scenarios, predictions, remedies, hotspots)
        predictions = attach_comparisons(predictions)
        if writer:
            write_predictions(writer, predictions)
    return predictions
