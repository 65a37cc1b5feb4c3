"""The semi-supervised losses, and the confidence thresholds that select their pseudo-labels."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

# The pseudo-label of an item that is not trained on.
REJECTED = -1


class FixedThreshold:
    """One confidence threshold for all classes, as in Pseudo-Label and FixMatch."""

    def __init__(self, base_threshold: float) -> None:
        self.base_threshold = base_threshold

    def compute_thresholds(self, predicted_classes: Tensor) -> Tensor | float:
        """Return the threshold for each of `predicted_classes`."""
        return self.base_threshold

    def select_pseudo_labels(self, probabilities: Tensor) -> Tensor:
        """Map (B, C) to (B,): the most probable class where it reaches its threshold, and otherwise `REJECTED`."""
        confidences, predicted_classes = probabilities.max(dim=1)
        return predicted_classes.masked_fill(confidences < self.compute_thresholds(predicted_classes), REJECTED)

    def record_predictions(self, indices: Tensor, probabilities: Tensor) -> None:
        """Record the predictions for the unlabelled items at `indices`. A fixed threshold ignores them."""


class FlexMatchThreshold(FixedThreshold):
    """FlexMatch's thresholds (Zhang et al. 2021, arXiv 2110.08263), which are lower for less well learned classes.

    An unlabelled item is assigned its predicted class whenever its confidence reaches `base_threshold`. With n_c
    items assigned to c and n_0 unassigned, b_c = n_c / max(max_c n_c, n_0), and the threshold of class c is
    base_threshold * b_c / (2 - b_c).
    """

    def __init__(self, base_threshold: float, unlabelled_count: int, class_count: int) -> None:
        super().__init__(base_threshold)
        self.assigned_classes = torch.full((unlabelled_count,), REJECTED)
        self._class_count = class_count

    def compute_thresholds(self, predicted_classes: Tensor) -> Tensor:
        counts = (self.assigned_classes - REJECTED).bincount(minlength=self._class_count + 1)
        learning_effects = counts[1:] / counts.max()
        return (self.base_threshold * learning_effects / (2 - learning_effects))[predicted_classes]

    def record_predictions(self, indices: Tensor, probabilities: Tensor) -> None:
        pseudo_labels = FixedThreshold(self.base_threshold).select_pseudo_labels(probabilities)
        is_accepted = pseudo_labels != REJECTED
        self.assigned_classes[indices[is_accepted]] = pseudo_labels[is_accepted]


def compute_pseudo_label_loss(
    labelled_logits: Tensor, classes: Tensor, accepted_logits: Tensor, pseudo_labels: Tensor
) -> Tensor:
    """Return mean CE(labelled_logits, classes) + mean CE(accepted_logits, pseudo_labels). An empty term is 0.

    The logits are (B_l, C) and (A, C). Lee 2013, "Pseudo-Label", with a threshold as in arXiv 2308.08224.
    """
    return compute_consistency_loss(
        labelled_logits, classes, accepted_logits, pseudo_labels, unlabelled_count=len(accepted_logits), weight=1
    )


def compute_consistency_loss(
    labelled_logits: Tensor,
    classes: Tensor,
    strong_logits: Tensor,
    pseudo_labels: Tensor,
    *,
    unlabelled_count: int,
    weight: float,
) -> Tensor:
    """Return mean CE(labelled_logits, classes) + weight * sum CE(strong_logits, pseudo_labels) / unlabelled_count.

    `strong_logits` (A, C) are for the strong augmentations of the A accepted items among `unlabelled_count`.
    FixMatch: Sohn et al. 2020, arXiv 2001.07685.
    """
    supervised_loss = _average_cross_entropy(labelled_logits, classes, len(labelled_logits))
    return supervised_loss + weight * _average_cross_entropy(strong_logits, pseudo_labels, unlabelled_count)


def _average_cross_entropy(logits: Tensor, targets: Tensor, item_count: int) -> Tensor:
    return cross_entropy(logits.float(), targets, reduction="sum") / max(item_count, 1)
