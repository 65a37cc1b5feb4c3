import numpy as np
import pytest
from sklearn.linear_model import Ridge

from strategies.classification.linear_heads import RIDGE_PENALTY, fit_ridge_head

TRUE_CLASSES = np.arange(800) % 4


def test_fit_ridge_head_matches_scikit_learn_in_primal_and_dual_form(blobs):
    feature_set = blobs.create_feature_set(TRUE_CLASSES)
    for targets in blobs.create_targets(TRUE_CLASSES, 2), blobs.create_targets(TRUE_CLASSES, 20):
        weights = np.linspace(0.5, 2, len(targets))
        reference = Ridge(RIDGE_PENALTY).fit(feature_set.features[targets.rows], targets.multi_hot, weights)
        scores = fit_ridge_head(feature_set, targets, 0, weights)(feature_set.features)
        assert scores == pytest.approx(reference.predict(feature_set.features), abs=1e-4)
