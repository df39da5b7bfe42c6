"""Reports every physical input that the manifest's residuals require and lack, before any expensive stage."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from formrisk.core import registry
from formrisk.core.errors import InputError
from formrisk.core.examples import Fold
from formrisk.core.inputs import Inputs
from formrisk.core.labels import Output
from formrisk.core.messages import Message, Text, add_prefix
from formrisk.core.output_names import get_target_name
from formrisk.core.plan import Experiment, Plan
from formrisk.core.plugin_contracts import Target
from formrisk.core.residual_contract import Residual
from formrisk.physics.residual_inputs import find_case_errors, find_manifest_errors, get_target_times
from formrisk.pipeline.stages.case_entries import CaseEntry


def check_physics_inputs(
    plan: Plan,
    entries: Sequence[CaseEntry],
    folds: Mapping[str, Sequence[Fold]],
    built_outputs: Mapping[str, Output] | None = None,
) -> None:
    """Raise an `InputError` that lists the missing inputs of every active residual.

    `built_outputs` is available after the labels are built. Without it, the declared outputs are used.
    """
    training_cases = {case for split_folds in folds.values() for fold in split_folds for case in fold.train}
    errors = dict.fromkeys(_find_unused_residuals(plan))
    for experiment in plan.experiments:
        outputs = {variant.name: _get_declared_output(variant.target) for variant in experiment.targets}
        outputs |= {
            name: output for name, output in (built_outputs or {}).items() if get_target_name(name) in outputs
        }
        training_entries = [
            entry for entry in entries if experiment.training.final_fit or entry.name in training_cases
        ]
        for loss_index, loss in enumerate(experiment.losses):
            if isinstance(loss, Residual) and loss.weight:
                loss_errors = _find_residual_errors(plan, loss, outputs, training_entries)
                errors |= dict.fromkeys(
                    _add_loss_location(plan, experiment, loss_index, error) for error in loss_errors
                )
    if errors:
        raise InputError(*errors)


def _find_unused_residuals(plan: Plan) -> Iterator[Message]:
    """Report a residual that no experiment uses, because the scores would look physics-constrained."""
    used_classes = {type(loss) for experiment in plan.experiments for loss in experiment.losses}
    sections = {f"models.{key}.training": model["training"] for key, model in plan.resolved["models"].items()}
    for key, training in ({"training": plan.resolved["training"]} | sections).items():
        for loss_index, loss in enumerate(training.get("losses", ())):
            loss_class = registry.load_plugin("losses", loss["type"])
            if (
                plan.experiments
                and issubclass(loss_class, Residual)
                and loss["weight"]
                and loss_class not in used_classes
            ):
                message = Message("physics.unused_residual", residual=loss["type"])
                yield add_prefix(plan.get_source_location(f"{key}.losses.{loss_index}"), message)


def _get_declared_output(target: Target) -> Output | None:
    return getattr(target, "output", None if target.kind == "continuous" else Output(target.kind))


def _find_residual_errors(
    plan: Plan, residual: Residual, outputs: Mapping[str, Output | None], entries: Sequence[CaseEntry]
) -> Iterator[Text]:
    yield from find_manifest_errors(residual, outputs)
    cases_by_error = defaultdict(list)
    for entry in entries:
        inputs = (
            entry.case.inputs if plan.task == "inspection" else _select_pre_process_inputs(entry.case.inputs)
        )
        has_fixture = bool(entry.case.fixture or inputs.fixture)
        for error in dict.fromkeys(
            find_case_errors(residual, inputs, get_target_times(residual, outputs), has_fixture)
        ):
            cases_by_error[error].append(entry.name)
    for error, names in cases_by_error.items():
        if len(names) == len(entries) > 1:
            yield Message("physics.in_all_cases", message=error)
        else:
            yield Message("physics.in_cases", message=error, cases=names)


def _select_pre_process_inputs(inputs: Inputs) -> Inputs:
    """Return the pre-process inputs, for validation only. A residual's inputs come from `filter_inputs`."""
    process = {name: reading for name, reading in inputs.process.items() if reading.timing == "pre_process"}
    fields = {name: field for name, field in inputs.fields.items() if field.timing == "pre_process"}
    return replace(inputs, process=process, fields=fields)


def _add_loss_location(plan: Plan, experiment: Experiment, loss_index: int, message: Text) -> Message:
    model_losses_key = f"models.{experiment.model_key}.training.losses"
    key = model_losses_key if model_losses_key in plan.source_locations else "training.losses"
    module = type(experiment.losses[loss_index]).__module__
    names = [origin.name for origin in plan.origins if (origin.kind, origin.module) == ("losses", module)]
    return add_prefix(
        plan.get_source_location(f"{key}.{loss_index}"),
        add_prefix(names[0] if len(names) == 1 else key, message),
    )
