"""Query strategies that rank each candidate by the uncertainty of its prediction."""

import numpy as np

from strategies.evaluation.metrics import compute_entropy, compute_margin
from strategies.queries.query_input import QueryInput


def select_by_margin(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select the smallest differences between the top two probabilities, or "breaking ties" (Luo et al. 2005)."""
    return _select_lowest_scores(query_input.candidates, compute_margin(query_input.probabilities), query_size)


def select_by_entropy(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select the largest entropies of the predicted distribution (Roy and McCallum 2001)."""
    return _select_lowest_scores(query_input.candidates, -compute_entropy(query_input.probabilities), query_size)


def select_by_least_confidence(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Select the smallest top probabilities (Lewis and Gale 1994)."""
    return _select_lowest_scores(query_input.candidates, query_input.probabilities.max(axis=1), query_size)


def _select_lowest_scores(candidates: np.ndarray, pool_scores: np.ndarray, query_size: int) -> np.ndarray:
    return np.asarray(candidates[np.argsort(pool_scores[candidates], kind="stable")[:query_size]])
