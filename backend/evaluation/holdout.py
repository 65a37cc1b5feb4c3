"""Holdout samples, which users know as checks: random tasks that have no pre-annotation and are not trained on.

To represent the unlabelled tasks, holdout samples must be treated like them. A round therefore sees an answered
sample as unlabelled. If the query strategy selects it, it is consumed: it becomes a training label at no cost.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from backend.domain.keys import TaskKey
from backend.domain.project import HoldoutStatus

# Protects a quotient such as 9 * 0.1 / 0.9 from being rounded down to 0.
ROUNDING_TOLERANCE = 1e-9
HASH_ROUND_COUNT = 3
MAX_PRIORITY = 2**64 - 1


class HoldoutSampler:
    """Draws holdout samples in a random order that depends only on `seed` and the keys."""

    def __init__(self, seed: int, statuses: Mapping[TaskKey, HoldoutStatus] | None = None) -> None:
        self._seed = seed
        self.statuses = dict(statuses or {})
        """The status of each key that has been drawn."""

    def count_due_samples(self, fraction: float, answer_count: int, requested_count: int = 0) -> int:
        """Return how many more samples make up `fraction` of the queue, after `answer_count` other answers.

        The `requested_count` samples that were drawn on request are in addition to that fraction.
        """
        target_count = int(answer_count * fraction / (1 - fraction) + ROUNDING_TOLERANCE)
        return max(0, target_count - (len(self.statuses) - requested_count))

    def count_batch_samples(self, fraction: float, label_count: int, batch_size: int) -> int:
        """Return how many of the next `batch_size` answers must be samples, to make up `fraction` of all answers."""
        target_count = int((label_count + batch_size) * fraction + ROUNDING_TOLERANCE)
        return min(batch_size, max(0, target_count - len(self.statuses)))

    def draw_samples(self, unlabelled_keys: Collection[TaskKey], count: int) -> list[TaskKey]:
        """Draw up to `count` of `unlabelled_keys` that have not been drawn before."""
        if count <= 0:
            return []
        keys = self._filter_undrawn(unlabelled_keys)
        drawn_keys: list[TaskKey] = keys[np.argsort(self._compute_priorities(keys))[:count]].tolist()
        self.statuses |= dict.fromkeys(drawn_keys, HoldoutStatus.ACTIVE)
        return drawn_keys

    def split_labels[LabelT](self, labels: Mapping[TaskKey, LabelT]) -> tuple[dict[TaskKey, LabelT], set[TaskKey]]:
        """Return the labels to train on, and the keys of the active samples that have a label."""
        training_labels = {
            key: label
            for key, label in labels.items()
            if self.statuses.get(key, HoldoutStatus.CONSUMED) is HoldoutStatus.CONSUMED
        }
        return training_labels, self.filter_active(labels.keys())

    def filter_active(self, keys: Collection[TaskKey]) -> set[TaskKey]:
        """Return those of `keys` that are active samples."""
        return {key for key, status in self.statuses.items() if status is HoldoutStatus.ACTIVE and key in keys}

    def consume_selected(
        self, ranking: Sequence[TaskKey], answered_keys: Collection[TaskKey], selected_count: int
    ) -> list[TaskKey]:
        """Return `ranking` without `answered_keys`, and consume those before its first `selected_count` others."""
        unanswered_keys: list[TaskKey] = []
        for key in ranking:
            if key not in answered_keys:
                unanswered_keys.append(key)
            elif len(unanswered_keys) < selected_count:
                self.statuses[key] = HoldoutStatus.CONSUMED
        return unanswered_keys

    def select_unbiased(
        self, answered_keys: Collection[TaskKey], unlabelled_keys: Collection[TaskKey]
    ) -> list[TaskKey]:
        """Return those of `answered_keys` that are a uniform sample of the current pool.

        Samples are drawn in ascending order of priority. A newly imported task may have a lower priority than an
        answered sample, which then does not count until that task has been drawn too.
        """
        keys = np.array(sorted(answered_keys), np.int64)
        cutoff = self._compute_priorities(self._filter_undrawn(unlabelled_keys)).min(initial=MAX_PRIORITY)
        return list(keys[self._compute_priorities(keys) < cutoff].tolist())

    def _filter_undrawn(self, unlabelled_keys: Collection[TaskKey]) -> np.ndarray:
        keys = np.fromiter(unlabelled_keys, np.int64, len(unlabelled_keys))
        return keys[~np.isin(keys, np.array(list(self.statuses), np.int64))]

    def _compute_priorities(self, keys: np.ndarray) -> np.ndarray:
        """Return a seeded hash of each key. The keys' own order selects the candidate pool, so it must not be used."""
        priorities = keys.astype(np.uint64)
        for multiplier in np.random.default_rng(self._seed).integers(2**64, size=HASH_ROUND_COUNT, dtype=np.uint64) | 1:
            priorities = (priorities ^ (priorities >> 31)) * multiplier
        return priorities
