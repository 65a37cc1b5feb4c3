"""A feature space in which two items are close if short paths connect them in the nearest-neighbour graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from strategies.near_duplicates import NearDuplicateFilter
from strategies.projections import SvdProjection, find_nearest_neighbors, normalize_rows

# Edges per node, output dimensions, and dimensions of the neighbour search. Set during development.
GRAPH_NEIGHBOR_COUNT = 10
EIGENVECTOR_COUNT = 48
SEARCH_DIMENSION_COUNT = 64
# The length of the random walk, which is the exponent of the eigenvalues. Tuned on splits of a photo pool.
DIFFUSION_STEP_COUNT = 30
# The number of nearest nodes whose coordinates are averaged for an item. Set during development.
INTERPOLATION_NEIGHBOR_COUNT = 4
# Design choice: the iterative eigensolver is used only if there are many more nodes than eigenvectors.
MAX_DENSE_NODE_COUNT = 10 * EIGENVECTOR_COUNT
# A small graph gets one eigenvector for this many nodes. Set during development.
NODES_PER_EIGENVECTOR = 4
# Numerical limit: smaller weights are set to zero, because arithmetic on subnormal floats is slow.
MIN_EIGENVECTOR_WEIGHT = 1e-6


@dataclass(frozen=True)
class DiffusionMap:
    """A diffusion map (Coifman and Lafon 2006) of the pool's nearest-neighbour graph.

    Any item, in the pool or not, is mapped to the mean coordinates of its nearest nodes.
    """

    projection: SvdProjection
    """The projection to the space of the neighbour search."""
    nodes: np.ndarray
    """The normalized features of the graph's nodes in that space."""
    coordinates: np.ndarray
    """The centred diffusion coordinates of each node."""

    @classmethod
    def fit(cls, parts: Sequence[np.ndarray]) -> Self:
        """Fit the map to the embeddings of a pool. `parts` holds one matrix for each encoder output."""
        # Near-duplicates would have edges only to each other, so each group contributes a single node.
        original_mask = NearDuplicateFilter().add(np.hstack(parts))
        original_parts = [part[original_mask] for part in parts]
        projection = SvdProjection.fit(original_parts, SEARCH_DIMENSION_COUNT)
        nodes = normalize_rows(projection(original_parts))
        eigenvalues, eigenvectors = _compute_top_eigenpairs(_build_normalized_adjacency(nodes))
        weights = eigenvalues.clip(0) ** DIFFUSION_STEP_COUNT
        coordinates = normalize_rows(eigenvectors * np.where(weights > MIN_EIGENVECTOR_WEIGHT, weights, 0))
        return cls(projection, nodes, coordinates - coordinates.mean(axis=0))

    def __call__(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        neighbor_count = min(INTERPOLATION_NEIGHBOR_COUNT, len(self.nodes))
        neighbor_indices = find_nearest_neighbors(self.projection(parts), self.nodes, neighbor_count)
        return np.asarray(self.coordinates[neighbor_indices].mean(axis=1))


def compute_neighbor_similarity(features: np.ndarray, reference_features: np.ndarray) -> float:
    """Return how similar the nearest neighbours by `features` are when measured in `reference_features`.

    The result ranges from 0 (unrelated) to 1 (as similar as the nearest neighbours by `reference_features`).
    """
    if len(reference_features) <= GRAPH_NEIGHBOR_COUNT:
        return 1.0
    reference = normalize_rows(reference_features)

    def sum_reference_similarities(vectors: np.ndarray) -> np.ndarray:
        neighbors = find_nearest_neighbors(vectors, vectors, INTERPOLATION_NEIGHBOR_COUNT, np.arange(len(reference)))
        return np.asarray(np.einsum("id,ikd->", reference, reference[neighbors]))

    similarity = sum_reference_similarities(normalize_rows(features))
    max_similarity = sum_reference_similarities(reference)
    return float(np.clip(similarity / max_similarity.clip(1e-6), 0, 1))


def _build_normalized_adjacency(nodes: np.ndarray) -> sparse.csr_array:
    """Return D^-1/2 A D^-1/2, for the symmetrized nearest-neighbour adjacency matrix A and its degree matrix D."""
    node_count = len(nodes)
    # Each node is also its own nearest neighbour.
    edges_per_node = min(GRAPH_NEIGHBOR_COUNT + 1, node_count)
    edge_sources = np.arange(node_count).repeat(edges_per_node)
    edge_targets = find_nearest_neighbors(nodes, nodes, edges_per_node).ravel()
    adjacency = sparse.csr_array((np.ones(len(edge_targets)), (edge_sources, edge_targets)), (node_count, node_count))
    adjacency = adjacency + adjacency.T
    inverse_sqrt_degrees = sparse.diags_array(adjacency.sum(axis=1) ** -0.5)
    return inverse_sqrt_degrees @ adjacency @ inverse_sqrt_degrees


def _compute_top_eigenpairs(adjacency: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of `adjacency`, and their eigenvectors as columns."""
    node_count = adjacency.shape[0]
    if node_count > MAX_DENSE_NODE_COUNT:
        rng = np.random.default_rng(0)
        eigenvalues, eigenvectors = eigsh(adjacency, EIGENVECTOR_COUNT, which="LA", tol=1e-3, rng=rng)
        return eigenvalues, eigenvectors
    eigenvalues, eigenvectors = eigh(adjacency.toarray())
    eigenvector_count = min(EIGENVECTOR_COUNT, max(2, node_count // NODES_PER_EIGENVECTOR))
    return eigenvalues[-eigenvector_count:], eigenvectors[:, -eigenvector_count:]
