"""Stores cases with which `predict` can test whether changed plugin code still gives the same predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from formrisk.bundle import replay_cases
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.documents import Index
from formrisk.core.channel_values import ChannelMask
from formrisk.core.messages import Text
from formrisk.core.plan import Experiment
from formrisk.core.plugin_contracts import Plugin
from formrisk.core.records import digest
from formrisk.core.surface import Surface
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.export.result_writer import get_weights_file
from formrisk.pipeline.stages.design_loading import load_cached_design
from formrisk.pipeline.stages.fit_jobs import ApplyWeightsJob
from formrisk.pipeline.stages.fit_scheduling import PlannedFit, get_tensor_layout
from formrisk.pipeline.stages.fixture_loading import read_fixtures
from formrisk.pipeline.stages.input_filter import filter_inputs
from formrisk.pipeline.stages.sampling import InputKeys
from formrisk.pipeline.stages.study import Study

MAX_REPLAY_CASES = 3


def identify_plugin_code(
    study: Study, experiment: Experiment, runner: JobRunner
) -> replay_cases.CodeIdentity:
    """Identify the code of the plugins that compute the predictions of `experiment`."""
    plugins: list[Plugin] = [experiment.model]
    if experiment.sampling:
        plugins += [experiment.sampling.representation, *study.plan.select_channel_sets(experiment).values()]
    classes, codebase = [type(plugin) for plugin in plugins], runner.hasher.codebase
    fingerprint = codebase.get_fingerprint(codebase.find_third_party_packages(classes))
    class_names = sorted(f"{cls.__module__}.{cls.__qualname__}" for cls in classes)
    return replay_cases.CodeIdentity(
        source_hashes=dict(sorted(fingerprint.source_hashes.items())),
        environment_sha256=digest(class_names, sorted(fingerprint.versions.items())),
    )


def write_replay_data(
    writer: BundleWriter,
    study: Study,
    index: Index,
    fits: Sequence[PlannedFit],
    inputs: Mapping[tuple[str, str], InputKeys | Text],
    runner: JobRunner,
) -> None:
    """Write replay cases for each experiment that uses a third-party plugin, and each fit's predictions."""
    experiments = {}
    for experiment in study.plan.experiments:
        code = identify_plugin_code(study, experiment, runner)
        finished_fits = [
            fit for fit in fits if fit.experiment.name == experiment.name and fit.state == "done"
        ]
        if code.source_hashes.keys() == {"formrisk"} or not finished_fits:
            continue
        keys_by_case = {
            case: keys
            for case in study.entries
            if isinstance(keys := inputs.get((experiment.name, case)), InputKeys)
        }
        # A condition that was assumed from other runs cannot be replayed from the case alone.
        candidates = [case for case in keys_by_case if not study.entries[case].assumed_conditions]
        cases = _select_replay_cases(study, candidates)
        case_keys, layout = tuple(keys_by_case[case] for case in cases), get_tensor_layout(experiment)
        jobs = {
            get_weights_file(index, fit): ApplyWeightsJob(
                experiment.model, experiment.mask, layout, fit.key, case_keys, experiment.name
            )
            for fit in finished_fits
        }
        for weights_file, outcome in runner.run_jobs("Storing replay cases", jobs).items():
            # A fit that has no stored prediction is usable only while its code is unchanged.
            for case, arrays in () if outcome.error else zip(cases, runner.cache[outcome.key], strict=True):
                writer.write_arrays(replay_cases.get_prediction_file(weights_file, index.cases[case]), arrays)
        experiments[experiment.name] = replay_cases.ExperimentReplay(code=code, cases=cases)
    if not experiments:
        return
    fixtures = read_fixtures(study.entries.values(), runner)
    for case in sorted({case for replay in experiments.values() for case in replay.cases}):
        fixture = fixtures.get(study.entries[case].case.fixture)
        replay_cases.write_replay_case(
            writer, index.cases[case], _build_replay_case(study, case, fixture, runner)
        )
    writer.write_json(
        replay_cases.REPLAY_INDEX_FILE, replay_cases.ReplayIndex(experiments=experiments).model_dump()
    )


def _select_replay_cases(study: Study, cases: Sequence[str]) -> list[str]:
    """Return the few cases that together have the most kinds of input, so they run the most plugin code."""

    def list_features(case: str) -> set[object]:
        entry = study.entries[case]
        inputs, metadata = entry.case.inputs, study.designs[entry.design].metadata
        return {
            ("dataset", entry.dataset),
            ("design", entry.design),
            ("family", entry.get_group("family")),
            ("status", entry.status),
            ("geometry", metadata["closed"], metadata["curvature"]),
            ("fixture", bool(entry.case.fixture or inputs.fixture)),
            *(("field", name) for name in inputs.fields),
            *(("heaters", name, layer.history_c is None) for name, layer in inputs.heaters.items()),
            *(
                ("process", name, reading.value if isinstance(reading.value, str) else "")
                for name, reading in inputs.process.items()
                if reading.value is not None
            ),
        }

    # NG cases come first: a change is most visible where the predicted risk is not zero.
    ordered_cases = sorted(cases, key=lambda case: study.entries[case].status != "NG")
    features = {case: list_features(case) for case in ordered_cases}
    selected: list[str] = []
    while features and len(selected) < MAX_REPLAY_CASES:
        selected.append(max(features, key=lambda case: len(features[case])))
        covered = features.pop(selected[-1])
        features = {case: case_features - covered for case, case_features in features.items()}
    return selected


def _build_replay_case(
    study: Study, case: str, fixture: Surface | None, runner: JobRunner
) -> replay_cases.ReplayCase:
    entry = study.entries[case]
    design = load_cached_design(runner.cache.directory, study.designs[entry.design].key)
    # With the identity as its pose, the case's fields stay in the CAD frame.
    unplaced_entry = replace(entry, case=replace(entry.case, cad_to_machine=np.eye(4)))
    inputs = filter_inputs(replace(study, entries={case: unplaced_entry}), case, ChannelMask(), fixture)
    # The messages of a surface can contain absolute paths. The dataset's spec has the `forming` block.
    return replay_cases.ReplayCase(
        replace(design, surface=replace(design.surface, messages=())),
        replace(inputs, fixture=inputs.fixture and replace(inputs.fixture, messages=()), forming=None),
    )
