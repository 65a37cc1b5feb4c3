"""HAST, coverage and herding, compared with direct scikit-learn and NumPy implementations that select the same rows."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import pairwise_distances, rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks.harness import Cases, Result
from benchmarks.speed.timing import compare_with_peer
from strategies.classification.targets import ClassTargets
from strategies.queries.herding import KERNEL_WIDTH, sample_herding_rows
from strategies.queries.query_input import QueryInput
from strategies.queries.registry import QUERY_STRATEGIES
from strategies.self_training.pseudo_labels import MAX_SUBSAMPLE_SIZE, PseudoLabelInput
from strategies.self_training.selectors import HAST_CONFIDENCE_THRESHOLD, Hast

# Design choices for the synthetic pool.
POOL_SIZE = 100_000
LABEL_COUNT = 130
CLASS_COUNT = 10
DIMENSION_COUNT = 384
NOISE_STD = 4
# The size of a project's first ranking: the head and the reserve of the queue.
QUERY_SIZE = 110


def create_query_input(pool_size: int) -> QueryInput:
    """Return a pool of Gaussian classes whose first `LABEL_COUNT` rows are labelled."""
    rng = np.random.default_rng(0)
    classes = rng.integers(CLASS_COUNT, size=pool_size)
    centers = rng.standard_normal((CLASS_COUNT, DIMENSION_COUNT), np.float32)
    features = normalize(centers[classes] + NOISE_STD * rng.standard_normal((pool_size, DIMENSION_COUNT), np.float32))
    targets = ClassTargets(np.arange(LABEL_COUNT), classes[:LABEL_COUNT], CLASS_COUNT)
    return QueryInput(features, softmax(features @ centers.T, axis=1), targets, targets.get_unlabelled_rows(pool_size))


def select_with_labelloop(method_name: str, query_input: QueryInput) -> Iterable[int]:
    rng = np.random.default_rng(0)
    if method_name != "hast":
        return QUERY_STRATEGIES[method_name](query_input, QUERY_SIZE, rng)
    # HAST uses neither dropout nor a verifier.
    teacher = PseudoLabelInput(query_input.probabilities, query_input.features, query_input.targets, None, None)
    return Hast()(teacher, rng).pseudo_targets.rows


def select_with_peer_hast(query_input: QueryInput) -> Iterable[int]:
    candidates, neighbor_count = query_input.candidates, Hast().neighbor_count
    features, probabilities = normalize(query_input.features[candidates]), query_input.probabilities[candidates]
    predicted_classes = probabilities.argmax(axis=1)
    confident_indices = np.flatnonzero(probabilities.max(axis=1) > HAST_CONFIDENCE_THRESHOLD)
    index = NearestNeighbors(n_neighbors=neighbor_count + 1).fit(features)
    neighbors = index.kneighbors(features[confident_indices], return_distance=False)[:, 1:]
    vote_counts = (predicted_classes[neighbors] == predicted_classes[confident_indices, None]).sum(axis=1)
    return candidates[confident_indices[vote_counts > neighbor_count / 2]]


def select_with_peer_coverage(query_input: QueryInput) -> Iterable[int]:
    features = query_input.features[query_input.candidates]
    squared_norms = (features * features).sum(axis=1)
    squared_distances = pairwise_distances(features, query_input.features[query_input.targets.rows]).min(axis=1) ** 2
    selected_indices = []
    for _ in range(QUERY_SIZE):
        selected_indices.append(best_index := int(squared_distances.argmax()))
        new_distances = squared_norms + squared_norms[best_index] - 2 * (features @ features[best_index])
        squared_distances = np.minimum(squared_distances, new_distances)
    return query_input.candidates[selected_indices]


def select_with_peer_herding(query_input: QueryInput) -> Iterable[int]:
    """It uses labelloop's sample of the rows, because the kernel matrix of the whole pool would take 40 GB."""
    reference_rows, candidate_rows, weights = sample_herding_rows(query_input, QUERY_SIZE, np.random.default_rng(0))
    reference_features = normalize(query_input.features[reference_rows])

    def compute_kernel(rows: np.ndarray) -> np.ndarray:
        return rbf_kernel(normalize(query_input.features[rows]), reference_features, gamma=KERNEL_WIDTH**-2)

    coverage, kernel_matrix = compute_kernel(query_input.targets.rows).max(axis=0), compute_kernel(candidate_rows)
    selected_indices = []
    for _ in range(QUERY_SIZE):
        selected_indices.append(best_index := int((np.maximum(kernel_matrix - coverage, 0) @ weights).argmax()))
        coverage = np.maximum(coverage, kernel_matrix[best_index])
    return candidate_rows[selected_indices]


PEERS = {"hast": select_with_peer_hast, "coverage": select_with_peer_coverage, "herding": select_with_peer_herding}


def measure_selection(method_name: str) -> Result:
    query_input = create_query_input(MAX_SUBSAMPLE_SIZE + LABEL_COUNT if method_name == "hast" else POOL_SIZE)
    rows, peer_rows = set(), set()
    comparison = compare_with_peer(
        lambda: rows.update(select_with_labelloop(method_name, query_input)),
        lambda: peer_rows.update(PEERS[method_name](query_input)),
    )
    return comparison | {"jaccard_index": len(rows & peer_rows) / len(rows | peer_rows)}


def create_cases(_data_directory: Path) -> Cases:
    return {method_name: partial(measure_selection, method_name) for method_name in PEERS}
