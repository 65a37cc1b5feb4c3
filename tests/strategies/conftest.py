import numpy as np
import pytest

from strategies.classification.targets import ClassTargets
from strategies.feature_pool import FeatureSet
from strategies.projections import normalize_rows


class GaussianBlobs:
    """A factory of synthetic pools whose true classes are known."""

    @staticmethod
    def create_feature_set(true_classes, noise=0.3, seed=0, dimension_count=16):
        """Return features in which class i is a Gaussian cluster around basis vector i."""
        features = np.eye(dimension_count)[true_classes] + noise * np.random.default_rng(seed).normal(
            size=(len(true_classes), dimension_count)
        )
        return FeatureSet(normalize_rows(features - features.mean(axis=0)))

    @staticmethod
    def create_targets(true_classes, labels_per_class):
        """Return targets for the first `labels_per_class` rows of every class."""
        rows = np.sort(
            np.concatenate(
                [
                    np.flatnonzero(true_classes == class_index)[:labels_per_class]
                    for class_index in np.unique(true_classes)
                ]
            )
        )
        return ClassTargets(rows, true_classes[rows], int(true_classes.max()) + 1)


@pytest.fixture(scope="session")
def blobs():
    return GaussianBlobs
