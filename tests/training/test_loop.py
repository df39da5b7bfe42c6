import numpy as np

from formrisk.core.records import from_bytes, to_bytes
from formrisk.core.settings import Training
from formrisk.training.fitting import fit_model
from tests.training.synthetic_examples import LOSSES, SMALL_MLP, build_defect_labels, build_path_example


class InMemoryCheckpointStore:
    def __init__(self, saved=None):
        self.saved, self.history = saved, []

    def load(self):
        return self.saved and from_bytes(self.saved)

    def is_due(self):
        return True

    def save(self, value):
        self.history.append(to_bytes(value))


def test_resuming_from_any_checkpoint_gives_identical_weights():
    examples = [build_path_example(seed=seed) for seed in range(3)]
    arguments = (
        SMALL_MLP,
        examples,
        list(map(build_defect_labels, examples)),
        Training(steps=9),
        LOSSES,
        0,
        None,
    )
    uninterrupted_store = InMemoryCheckpointStore()
    expected = fit_model(*arguments, uninterrupted_store)
    for completed_steps in (1, 4, 9):
        resumed_store = InMemoryCheckpointStore(uninterrupted_store.history[completed_steps - 1])
        resumed = fit_model(*arguments, resumed_store)
        assert len(resumed_store.history) == 9 - completed_steps
        assert resumed.curve == expected.curve
        assert all(np.array_equal(resumed.state[name], array) for name, array in expected.state.items())
