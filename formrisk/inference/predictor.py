"""Predicts with the selected fits of a bundle. Inputs pass through the same stages as in training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.format_1 import is_format_1
from formrisk.channels.simulation_channels import SIMULATED_CHANNEL_NAMES
from formrisk.core.arrays import Floats, Ints
from formrisk.core.errors import FormriskError, InputError
from formrisk.core.inputs import Inputs
from formrisk.core.labels import Output
from formrisk.core.messages import Message, Text
from formrisk.core.weights import Weights
from formrisk.execution.runner import JobRunner
from formrisk.inference.diagnostics.hotspots import (
    classify_nodes,
    compute_severity,
    find_hotspots,
    select_threshold,
)
from formrisk.inference.diagnostics.labelled_skin import find_labelled_skin, select_summary_nodes
from formrisk.inference.diagnostics.trust import (
    ModelSummary,
    NoveltyDetector,
    NoveltyScore,
    TrustReport,
    read_held_out_scores,
)
from formrisk.inference.ensemble_calibration import select_calibration
from formrisk.inference.fit_ensemble import EnsemblePrediction, EnsemblePredictionJob, FitEnsemble
from formrisk.inference.fit_selection import ExperimentFits, describe_fits, select_fits
from formrisk.inference.inputs.missing_channels import check_missing_channels
from formrisk.inference.inputs.part_placement import PlacementChecker
from formrisk.inference.inputs.plan_restoration import read_inference_metadata, rebuild_plan
from formrisk.inference.inputs.recipe_reader import RecipeReader
from formrisk.inference.inputs.response_checks import check_responses, find_cases_with_ranked_layouts
from formrisk.inference.inputs.scenarios import ScenarioSet, prepare_scenarios, select_dataset
from formrisk.inference.inputs.simulation_checks import check_recipes, check_simulation, describe_simulation
from formrisk.inference.inputs.used_channels import list_used_channels
from formrisk.inference.plugin_replay import PluginReplay
from formrisk.inference.prediction import Prediction
from formrisk.inference.prediction_options import PathArgument, PredictionOptions
from formrisk.intake.tables.name_normalization import fold, fold_category
from formrisk.intake.tables.text_decoding import use_encoding
from formrisk.pipeline.stages.design_loading import load_cached_design
from formrisk.pipeline.stages.fit_scheduling import get_tensor_layout
from formrisk.pipeline.stages.placement_validation import build_posed_shape
from formrisk.pipeline.stages.sampling import InputKeys, build_inputs, build_samples
from formrisk.pipeline.stages.study import Study


class BundlePredictor:
    def __init__(self, bundle: Bundle, options: PredictionOptions, runner: JobRunner) -> None:
        if options.threshold is not None and not 0 <= options.threshold < np.inf:
            raise InputError(Message("predict.invalid_threshold", threshold=options.threshold))
        self.bundle = bundle
        self.options = options
        self.runner = runner
        self.metadata = read_inference_metadata(bundle)
        runner.set_grid_size(self.metadata.grid.nodes)
        self.selection = select_fits(bundle, self.metadata, options)
        self.dataset = select_dataset(self.metadata, options.dataset)
        self.dataset_spec = self.metadata.datasets[self.dataset]
        self.plan = rebuild_plan(bundle, self.metadata, (fits.experiment for fits in self.selection.fits))
        self.outputs = {name: _parse_output(entry) for name, entry in bundle.index["targets"].items()}
        self._calibration: dict[str, Message] = {}
        self._shrunk_outputs: set[str] = set()
        self._weight_keys: dict[str, dict[str, str]] = {}  # by experiment and weights file
        self.ensembles = {fits.experiment: self._build_ensemble(fits) for fits in self.selection.fits}
        self.encoding = options.encoding or self.dataset_spec.encoding
        self._code_notes = PluginReplay(bundle, self.metadata, self.plan, runner).check_code(
            self._weight_keys
        )
        self.used_channels = list_used_channels(self.plan, self.metadata, self.dataset_spec)
        self.novelty_detector = NoveltyDetector(bundle, self.metadata, self.selection, self.used_channels)

    def build_scenarios(
        self, cad_files: Sequence[PathArgument], sheet_files: Sequence[PathArgument]
    ) -> ScenarioSet:
        is_inspection = self.plan.task == "inspection"
        with use_encoding(self.encoding):
            recipes = RecipeReader(
                self.metadata.process,
                self.dataset_spec,
                self.used_channels,
                is_inspection,
                self.options,
                fold if is_format_1(self.bundle) else fold_category,
            ).read_recipes(sheet_files)
            scenarios = prepare_scenarios(
                self.plan, self.metadata, self.dataset, cad_files, recipes, self.options, self.runner
            )
        check_recipes(scenarios.study)
        checker = PlacementChecker(self.metadata, self.dataset, self.novelty_detector.training_shapes)
        return checker.check_scenarios(scenarios, self.options.accept_placement, self.runner)

    def build_input_keys(self, study: Study) -> dict[tuple[str, str], InputKeys]:
        """Build the model inputs, and return their cache keys by (experiment, case).

        `study` must have its simulations.
        """
        requested = [(experiment, case) for experiment in self.plan.experiments for case in study.entries]
        results = build_inputs(study, requested, build_samples(study, self.runner), self.runner)
        if failures := [result for result in results.values() if isinstance(result, Text)]:
            raise FormriskError(failures[0])
        return {key: input_keys for key, input_keys in results.items() if isinstance(input_keys, InputKeys)}

    def predict(self, scenarios: ScenarioSet) -> list[Prediction]:
        study = scenarios.study.add_simulations(self.runner)
        compute_skin_area = cache(lambda design: self._compute_labelled_skin_area(study, design))
        all_input_keys = self.build_input_keys(study)
        first_ensemble = next(iter(self.ensembles.values()))
        response_notes = check_responses(self.metadata, study, all_input_keys, first_ensemble, self.runner)
        ranked_cases = find_cases_with_ranked_layouts(all_input_keys, self.ensembles, self.runner)
        jobs = {
            (experiment, case): EnsemblePredictionJob(
                self.ensembles[experiment], input_keys, compute_skin_area(study.entries[case].design)
            )
            for (experiment, case), input_keys in all_input_keys.items()
        }
        keys = self.runner.run_required_jobs(
            "Predicting", jobs, lambda key: Message("predict.job_subject", experiment=key[0], case=key[1])
        )
        model_summary = self._build_model_summary()
        notes = (*self.selection.notes, *self.novelty_detector.notes, *self._code_notes)
        analyse_design = cache(lambda design: self._analyze_shape(study, study.cases_by_design[design][0]))
        case_channels = {
            channel.name
            for channel_set in self.plan.channels.values()
            if channel_set.per_case
            for channel in channel_set.channels()
        }
        predictions = []
        for name, entry in study.entries.items():
            ensemble_predictions: list[EnsemblePrediction] = [
                self.runner.cache[keys[experiment, name]] for experiment in self.ensembles
            ]
            if not self.options.allow_missing:
                check_simulation(study, name, self.dataset_spec, ensemble_predictions[0].channel_ranges)
                check_missing_channels(study, name, self.dataset_spec, ensemble_predictions[0].channel_ranges)
            design, geometry, face_names = analyse_design(entry.design)
            recipe = self.get_process_values(entry.case.inputs)
            channel_ranges = ensemble_predictions[0].channel_ranges
            outside_range = self.novelty_detector.find_out_of_range_channels(recipe, channel_ranges)
            untested_names = {
                channel.channel for channel in outside_range if channel.area_share and channel.is_untested
            }
            process = self.novelty_detector.compute_recipe_novelty(recipe)
            is_new_design = not self.novelty_detector.was_trained_on(design)
            # A simulated channel depends on the shape and the recipe. A new shape is the likelier cause.
            recipe_channels = case_channels - SIMULATED_CHANNEL_NAMES if is_new_design else case_channels
            if process and untested_names & recipe_channels:
                process = process.mark_beyond_tested()
            # Without a recipe verdict, the shape verdict also covers the channels that depend on the case.
            if name in scenarios.misplaced_cases or untested_names - (recipe_channels if process else set()):
                geometry = geometry.mark_beyond_tested()
            trust = TrustReport(
                model_summary,
                known_design=design,
                in_training=not is_new_design,
                geometry=geometry,
                process=process,
                outside_range=outside_range,
                heater_layout="ranked" if name in ranked_cases else entry.case.inputs.heater_layout_status,
                notes=(
                    *notes,
                    *scenarios.notes[name],
                    *describe_simulation(study, name),
                    *response_notes[name],
                ),
            )
            predictions.append(self._build_prediction(study, name, ensemble_predictions, face_names, trust))
        return predictions

    def get_process_values(self, inputs: Inputs) -> dict[str, float | str | None]:
        """Return the observed values of the channels in use. An interpolated value is None."""
        readings = {name: inputs.process[name] for name in self.used_channels}
        return {name: reading.value if reading.observed else None for name, reading in readings.items()}

    def _build_ensemble(self, fits: ExperimentFits) -> FitEnsemble:
        experiment = next(entry for entry in self.plan.experiments if entry.name == fits.experiment)
        files = dict.fromkeys(fit["weights"] for fit in fits.mean_fits + fits.std_fits)
        weights = {name: Weights(*self.bundle.read_weights(name)) for name in files}
        keys = {name: self.runner.store_value(fit_weights) for name, fit_weights in weights.items()}
        self._weight_keys[fits.experiment] = keys
        mean_weights = [weights[fit["weights"]] for fit in fits.mean_fits]
        for name, description in (
            pair for fit_weights in mean_weights for pair in fit_weights.description["outputs"].items()
        ):
            self.outputs[name] = replace(self.outputs[name], magnitude=description["magnitude"])
        calibration = select_calibration(
            self.bundle, self.metadata, self.selection, fits, mean_weights, experiment.model
        )
        self._calibration = calibration.statements | self._calibration
        self._shrunk_outputs |= calibration.shrunk_outputs
        return FitEnsemble(
            experiment.model,
            experiment.mask,
            get_tensor_layout(experiment),
            mean_weight_keys=tuple(keys[fit["weights"]] for fit in fits.mean_fits),
            std_weight_keys=tuple(keys[fit["weights"]] for fit in fits.std_fits),
            classes={name: output.classes for name, output in self.outputs.items() if output.classes},
            calibration=calibration.parameters,
        )

    def _analyze_shape(self, study: Study, case: str) -> tuple[str | None, NoveltyScore, tuple[str, ...]]:
        """Return the matching design of the bundle (or None), the shape novelty and the CAD face names."""
        entry = study.entries[case]
        design, rotation = study.designs[entry.design], entry.case.cad_to_machine[:3, :3]
        sha256 = self.runner.hasher.hash_file(entry.case.cad)
        name = self.novelty_detector.training_shapes.identify_design(
            design.fingerprint, sha256, entry.case.cad_unit
        )
        novelty = self.novelty_detector.compute_shape_novelty(
            build_posed_shape(design, entry.case.cad_to_machine), name, rotation
        )
        return name, novelty, load_cached_design(self.runner.cache.directory, design.key).surface.face_names

    def _build_prediction(
        self,
        study: Study,
        name: str,
        ensemble_predictions: Sequence[EnsemblePrediction],
        face_names: tuple[str, ...],
        trust: TrustReport,
    ) -> Prediction:
        entry, target = study.entries[name], self.selection.target
        # If several variants predict an output, use the first.
        result_by_output = {
            output_name: result
            for output_name in self.outputs
            for result in reversed(ensemble_predictions)
            if output_name in result.mean
        }
        if target not in result_by_output:
            raise InputError(
                Message("predict.target_not_trained", target=target, outputs=list(result_by_output))
            )
        values = {output_name: result.mean[output_name] for output_name, result in result_by_output.items()}
        std = {
            output_name: result.std[output_name]
            for output_name, result in result_by_output.items()
            if output_name in result.std
        }
        grid, output = study.designs[entry.design].grid, self.outputs[target]
        nodes = self._select_summary_nodes(study, entry.design)
        field = compute_severity(output, values[target][nodes], std.get(target), grid.area)
        if target in self._shrunk_outputs:
            # Shrinkage adds a floor to every node and lowers the peak, so only the range is informative.
            field = replace(field, min_threshold=float(field.severity.min() + field.severity.max()) / 2)
        if not (is_counted := nodes == np.arange(len(grid))).all():
            field = replace(field, severity=field.severity * is_counted)
            trust = replace(
                trust, notes=(*trust.notes, Message("trust.one_skin_labelled", skin=self._labelled_skin))
            )
        return Prediction(
            name,
            grid,
            entry.case.cad_to_machine,
            {output_name: self.outputs[output_name] for output_name in result_by_output},
            values,
            std,
            {
                output_name: result.uncalibrated[output_name]
                for output_name, result in result_by_output.items()
                if output_name in result.uncalibrated
            },
            find_hotspots(
                grid, face_names, field, classify_nodes(target, self.outputs, values), self.options.threshold
            ),
            trust,
            nodes,
            design=study.get_placement(name).load_design(self.runner.cache),
            recipe={channel: entry.case.inputs.process[channel] for channel in self.used_channels},
            hotspot_threshold=select_threshold(field, self.options.threshold),
            is_threshold_set=self.options.threshold is not None,
        )

    def _select_summary_nodes(self, study: Study, design_name: str) -> Ints:
        design = load_cached_design(self.runner.cache.directory, study.designs[design_name].key)
        return select_summary_nodes(design, self._labelled_skin if design.grid.sheet else "")

    def _compute_labelled_skin_area(self, study: Study, design_name: str) -> Floats | None:
        """Return the sheet area (N,) that each node of the labelled skin represents, for a thin solid."""
        sheet = study.designs[design_name].grid.sheet
        if sheet is None or not self._labelled_skin:
            return None
        nodes = self._select_summary_nodes(study, design_name)
        return np.bincount(nodes, sheet.area, len(nodes)).astype(float)

    @cached_property
    def _labelled_skin(self) -> str:
        return find_labelled_skin(self.bundle, set(self.selection.training_cases), self.selection.target)

    def _build_model_summary(self) -> ModelSummary:
        selection = self.selection
        return ModelSummary(
            bundle=self.bundle.index["name"],
            experiments=list(self.ensembles),
            target=selection.target,
            fits=describe_fits(selection),
            split=selection.split,
            fold=selection.fold,
            calibration=self._calibration,
            evidence=self.bundle.index["evidence"],
            task=self.plan.task,
            held_out_scores=read_held_out_scores(self.bundle, self.metadata, selection),
            optimistic=not selection.is_declared,
        )


def _parse_output(entry: Mapping) -> Output:
    classes, times, components = (tuple(entry.get(key, ())) for key in ("classes", "times", "components"))
    return Output(entry["kind"], entry["unit"], classes, times=times, components=components)
