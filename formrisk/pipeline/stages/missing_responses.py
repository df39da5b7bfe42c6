"""Finds the cases that a model predicts without the simulation ensemble that it takes."""

from collections.abc import Mapping

from formrisk.core.messages import Message, Text
from formrisk.execution.runner import JobRunner
from formrisk.pipeline.stages.response_jobs import run_responses
from formrisk.pipeline.stages.sampling import InputKeys
from formrisk.pipeline.stages.simulation_selection import receives_response
from formrisk.pipeline.stages.study import Study


def find_missing_responses(
    study: Study, inputs: Mapping[tuple[str, str], InputKeys | Text], runner: JobRunner
) -> dict[str, Text]:
    """Return the reason by case. `inputs` is the result of `build_inputs`.

    A response that a mask removes is not missing. Call it only if some dataset has a `forming` block.
    """
    plan = study.plan
    experiments = {experiment.name: experiment for experiment in plan.experiments}
    reasons: dict[str, Text] = {}
    simulations = {}
    for (name, case), keys in inputs.items():
        experiment, entry = experiments[name], study.entries[case]
        if isinstance(keys, InputKeys) and not keys.forming and experiment.model.takes_forming_response:
            if not entry.case.inputs.forming:
                reasons[case] = Message("calibration.no_forming_block", dataset=entry.dataset)
            elif receives_response(plan, experiment, entry.case.inputs):
                simulations[case] = study.simulations[case]
    # These failures are cached, so nothing is simulated again.
    reasons |= {case: response.reason for case, response in run_responses(simulations, runner).items()}
    return dict(sorted(reasons.items()))
