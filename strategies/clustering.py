"""k-means clustering for the query strategies and the pseudo-label selectors."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def fit_kmeans(
    features: np.ndarray, cluster_count: int, rng: np.random.Generator, sample_weights: np.ndarray | None = None
) -> KMeans:
    """Fit k-means with at most one cluster for each row of `features`. Duplicate rows may leave clusters empty."""
    kmeans = KMeans(min(cluster_count, len(features)), random_state=rng.integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kmeans.fit(features, sample_weight=sample_weights)
