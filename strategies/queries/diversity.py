"""Query strategies that distribute the selection over the feature space."""

import numpy as np

from strategies.clustering import fit_kmeans
from strategies.projections import SIMILARITY_BLOCK_SIZE
from strategies.queries.query_input import QueryInput

# The number of farthest candidates whose distances are updated after each selection. A design choice that affects
# only speed.
SHORTLIST_SIZE = 2000


def select_representatives(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select the candidate nearest to each k-means centroid, largest cluster first (Gilhuber et al. 2023)."""
    candidate_features = query_input.features[query_input.candidates]
    kmeans = fit_kmeans(candidate_features, query_size, rng)
    centroid_distances = kmeans.transform(candidate_features)
    cluster_sizes = np.bincount(kmeans.labels_, minlength=kmeans.n_clusters)
    selected_indices: list[int] = []
    for cluster_index in np.argsort(-cluster_sizes, kind="stable"):
        nearest_index = int(centroid_distances[:, cluster_index].argmin())
        selected_indices.append(nearest_index)
        centroid_distances[nearest_index] = np.inf
    return np.asarray(query_input.candidates[selected_indices])


def select_by_coverage(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select by k-center-greedy (Sener and Savarese 2018).

    Each step selects the candidate that is farthest from all centres, which are the labelled and the selected items.
    """
    features, candidates = query_input.features, query_input.candidates
    squared_norms = np.einsum("ij,ij->i", features, features)
    # The squared distance from each row to its nearest centre, or -inf if the row cannot be selected.
    distances = np.full(len(features), -np.inf, features.dtype)
    distances[candidates] = np.inf
    selected_rows: list[int] = []
    new_centers = query_input.targets.rows.tolist()
    while len(selected_rows) < min(query_size, len(candidates)):
        for start in range(0, len(new_centers), SIMILARITY_BLOCK_SIZE):
            centers = new_centers[start : start + SIMILARITY_BLOCK_SIZE]
            center_terms = squared_norms[centers, None] - 2 * features[centers] @ features.T
            distances = np.minimum(distances, squared_norms + center_terms.min(axis=0))
        new_centers = _select_from_shortlist(features, squared_norms, distances, query_size - len(selected_rows))
        distances[new_centers] = -np.inf
        selected_rows += new_centers
    return np.array(selected_rows, int)


def _select_from_shortlist(
    features: np.ndarray, squared_norms: np.ndarray, distances: np.ndarray, max_count: int
) -> list[int]:
    """Return the next 1 to `max_count` rows of k-center-greedy, updating only the `SHORTLIST_SIZE` largest distances.

    Distances never increase, so the result is exact while the shortlist's maximum exceeds every other distance.
    """
    order = np.argsort(-distances, kind="stable")
    shortlist_rows = np.sort(order[:SHORTLIST_SIZE])
    max_other_distance = distances[order[SHORTLIST_SIZE : SHORTLIST_SIZE + 1]].max(initial=-np.inf)
    shortlist_features, shortlist_norms = features[shortlist_rows], squared_norms[shortlist_rows]
    shortlist_distances = distances[shortlist_rows]
    selected_rows: list[int] = []
    while len(selected_rows) < max_count and (not selected_rows or shortlist_distances.max() > max_other_distance):
        farthest_index = shortlist_distances.argmax()
        selected_rows.append(int(shortlist_rows[farthest_index]))
        dot_products = shortlist_features @ shortlist_features[farthest_index]
        new_distances = shortlist_norms + shortlist_norms[farthest_index] - 2 * dot_products
        shortlist_distances = np.minimum(shortlist_distances, new_distances)
        shortlist_distances[farthest_index] = -np.inf
    return selected_rows
