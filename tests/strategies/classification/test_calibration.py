import numpy as np
import pytest
from scipy.special import softmax

from strategies.classification.calibration import fit_stacking_weights
from strategies.classification.targets import ClassTargets


def stack_heads(head_scores, classes):
    targets = ClassTargets(np.arange(len(classes)), classes, head_scores[0].shape[1])
    return fit_stacking_weights(
        np.stack(head_scores).astype(np.float32),
        targets,
        np.ones(len(head_scores)),
        np.full(len(head_scores), 2.0),
    )


def sample_scores_and_classes(bias=0):
    """Return random scores, and classes sampled from softmax(2 * scores + bias)."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2000, 3))
    return scores, rng.multinomial(1, softmax(2 * scores + bias, axis=1)).argmax(axis=1)


def test_fit_stacking_weights_recovers_true_scale_and_bias():
    scores, classes = sample_scores_and_classes(np.array([1, 0, -1]))
    weights, bias = stack_heads([scores], classes)
    assert weights == pytest.approx([2], abs=0.4)
    assert bias - bias.mean() == pytest.approx([1, 0, -1], abs=0.3)


def test_fit_stacking_weights_gives_noise_head_low_weight():
    scores, classes = sample_scores_and_classes()
    weights, _ = stack_heads([scores, np.random.default_rng(1).normal(size=scores.shape)], classes)
    assert weights[1] < weights[0] / 10


def test_fit_stacking_weights_keeps_weights_non_negative():
    scores, classes = sample_scores_and_classes()
    assert stack_heads([-scores], classes)[0] == pytest.approx([0], abs=1e-5)


def test_fit_stacking_weights_returns_prior_without_targets():
    weights, bias = stack_heads([np.zeros((0, 3))], np.arange(0))
    assert (weights.tolist(), bias.tolist()) == ([1], [0, 0, 0])


def test_fit_stacking_weights_tolerates_one_mislabelled_item():
    classes = np.arange(60) % 2
    scores = 3 * np.eye(2)[classes]
    scores[0] = 0, 60
    assert stack_heads([scores], classes)[0] > stack_heads([scores[1:]], classes[1:])[0] * 0.8
