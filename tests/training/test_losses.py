import jax
import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

from formrisk.training.losses import BinaryCrossEntropyLoss, CrossEntropyLoss, DiceLoss, FocalLoss, HuberLoss

RAW = np.array([2.0, -1.0, 0.5, -3.0], np.float32)
TRUTH = np.array([1.0, 1.0, 0.0, 0.0], np.float32)
UNIFORM_WEIGHTS = np.full(4, 0.25, np.float32)
RISK = special.expit(RAW)


def test_each_loss_matches_its_formula():
    true_class_probability = np.where(TRUTH == 1, RISK, 1 - RISK)
    assert BinaryCrossEntropyLoss()(RAW, TRUTH, UNIFORM_WEIGHTS) == pytest.approx(log_loss(TRUTH, RISK))
    assert FocalLoss()(RAW, TRUTH, UNIFORM_WEIGHTS) == pytest.approx(
        np.mean(-((1 - true_class_probability) ** 2) * np.log(true_class_probability))
    )
    overlap = 2 * RISK @ TRUTH / (RISK.sum() + TRUTH.sum())
    assert DiceLoss(smoothing=1e-9)(RAW, TRUTH, UNIFORM_WEIGHTS) == pytest.approx(1 - overlap, rel=1e-5)
    assert HuberLoss(delta=1)(RAW, TRUTH, UNIFORM_WEIGHTS) == pytest.approx(
        special.huber(1, RAW - TRUTH).mean()
    )
    logits = np.stack([np.zeros(4), RAW], axis=1)
    assert CrossEntropyLoss()(logits, TRUTH.astype(int), UNIFORM_WEIGHTS) == pytest.approx(
        log_loss(TRUTH, RISK)
    )


@pytest.mark.parametrize("loss", [BinaryCrossEntropyLoss(), FocalLoss(gamma=0.5), DiceLoss(), HuberLoss()])
def test_gradients_are_finite_for_saturated_logits_and_zero_when_fully_masked(loss):
    assert np.isfinite(jax.grad(loss)(RAW * 100, TRUTH, UNIFORM_WEIGHTS)).all()
    assert loss(RAW, TRUTH, 0 * UNIFORM_WEIGHTS) == 0
    assert not jax.grad(loss)(RAW, TRUTH, 0 * UNIFORM_WEIGHTS).any()
