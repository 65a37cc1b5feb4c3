"""The interface of a query strategy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from strategies.classification.targets import ClassTargets


@dataclass(frozen=True)
class QueryInput:
    """The pool, the predictions and the labels from which a query strategy selects."""

    features: np.ndarray
    """Shape (items, dimensions)."""
    probabilities: np.ndarray
    """Shape (items, classes)."""
    targets: ClassTargets
    candidates: np.ndarray
    """The pool rows that may be selected, in ascending order. It is not empty."""
    class_name_features: np.ndarray | None = None
    """Shape (classes, dimensions): the class names in the space of `features`."""


type QueryStrategy = Callable[[QueryInput, int, np.random.Generator], np.ndarray]
"""A function of (query_input, query_size, rng) that returns `query_size` distinct candidates, highest priority first.

It returns all candidates if there are fewer than `query_size`. Ties are broken in favour of the lowest row.
"""
