"""Detection of probably incorrect labels from out-of-fold predictions."""

import numpy as np


def compute_label_issue_scores(probabilities: np.ndarray, class_mask: np.ndarray) -> np.ndarray:
    """Return a score from 0 to 1 for each label, where a higher score means that it is more probably incorrect.

    The score is 1 - the probability of the label's least probable class, or 0 if no other class is more probable.
    This ranks by self-confidence (Northcutt et al., arXiv 1911.00068), so an ambiguous item whose label has the second
    highest probability ranks below a confident contradiction.

    `probabilities` has shape (labels, classes), and comes from models that were not trained on these labels.
    `class_mask` has the same shape, and is True for each class of a label.
    """
    max_other_probability = np.where(class_mask, 0, probabilities).max(axis=1)
    min_label_probability = np.where(class_mask, probabilities, 1).min(axis=1)
    self_confidence = np.where(class_mask.any(axis=1), min_label_probability, 1 - max_other_probability)
    return np.asarray((1 - self_confidence) * (max_other_probability > self_confidence))
