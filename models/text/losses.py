"""The loss functions of text fine-tuning."""

import torch
from torch.nn import functional

# The temperature that Khosla et al. 2020 (arXiv 2004.11362) use.
TEMPERATURE = 0.1
# Excludes a pair from the softmax. It is finite, so multiplying it by zero gives no NaN.
_MASKED_LOGIT = -1e4


def compute_pair_loss(
    first_embeddings: torch.Tensor, second_embeddings: torch.Tensor, is_same_class: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return SetFit's loss (Tunstall et al. 2022): the mean over pairs of v (cos - t)^2.

    The embeddings are (pairs, d), t is 1 where `is_same_class`, and v is the row mean of the (pairs, 2) `weights`.
    """
    similarities = functional.cosine_similarity(first_embeddings, second_embeddings)
    return (weights.mean(dim=1) * (similarities - is_same_class.float()) ** 2).mean()


def compute_contrastive_loss(embeddings: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the supervised contrastive loss (Khosla et al. 2020) of (n, d) `embeddings`.

    It uses every pair in the batch, whereas `compute_pair_loss` uses one pair for every two encoded texts.
    `targets` is (n,) class indices, or an (n, classes) multi-hot matrix, in which case a positive pair shares a class.
    """
    normalized = functional.normalize(embeddings - embeddings.mean(dim=0), dim=1)
    is_off_diagonal = ~torch.eye(len(normalized), dtype=torch.bool, device=normalized.device)
    logits = (normalized @ normalized.T / TEMPERATURE).masked_fill(~is_off_diagonal, _MASKED_LOGIT)
    shares_class = targets[:, None] == targets if targets.ndim == 1 else targets @ targets.T > 0
    is_positive = shares_class & is_off_diagonal
    return -((logits.log_softmax(dim=1) * is_positive).sum(dim=1) / is_positive.sum(dim=1).clamp(min=1)).mean()


def compute_weighted_cross_entropy(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | float
) -> torch.Tensor:
    """Return the mean over items of weight times cross-entropy."""
    return (weights * functional.cross_entropy(logits, targets, reduction="none")).mean()
