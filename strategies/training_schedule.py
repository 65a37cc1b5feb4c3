"""When fine-tuning starts, and which labels are reserved for its validation."""

import numpy as np

# The size of the initial labelled set in Schröder and Heyer (arXiv 2406.09206).
MIN_LABEL_COUNT = 30
# Design choice: with geometric growth, the number of runs is logarithmic in the number of labels.
LABEL_GROWTH_FACTOR = 1.5
# Design choice: one label in this many is a validation label, which gives an 80/20 split.
VALIDATION_STRIDE = 5


def should_start_fine_tuning(label_count: int, previous_label_count: int) -> bool:
    """Return whether `label_count` reaches both `MIN_LABEL_COUNT` and
    `LABEL_GROWTH_FACTOR` times `previous_label_count`."""
    return label_count >= max(MIN_LABEL_COUNT, LABEL_GROWTH_FACTOR * previous_label_count)


def select_validation_mask(keys: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the mask of the labels that are excluded from fine-tuning so that they can validate its result.

    It selects one in `VALIDATION_STRIDE` labels of each class in the order of `keys`, regardless of the input order.
    """
    order = np.lexsort((keys, classes))
    sorted_classes = classes[order]
    rank_in_class = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    validation_mask = np.empty(len(order), bool)
    validation_mask[order] = rank_in_class % VALIDATION_STRIDE == VALIDATION_STRIDE // 2
    return validation_mask
