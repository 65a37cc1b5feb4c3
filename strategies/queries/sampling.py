"""Query strategies that sample the candidates at random."""

import numpy as np

from strategies.queries.query_input import QueryInput


def select_random(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample uniformly without replacement."""
    return rng.permutation(query_input.candidates)[:query_size]


def select_class_balanced(query_input: QueryInput, query_size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample without replacement, favouring classes that have few labels (Gilhuber et al. 2023).

    A candidate's weight is its top probability + 1 - the fraction of the labels that have its predicted class.
    """
    candidates, targets = query_input.candidates, query_input.targets
    probabilities = query_input.probabilities[candidates]
    label_fractions = targets.class_counts[probabilities.argmax(axis=1)] / max(1, len(targets))
    weights = (probabilities.max(axis=1) + 1 - label_fractions).clip(1e-6)
    return rng.choice(candidates, min(query_size, len(candidates)), replace=False, p=weights / weights.sum())
