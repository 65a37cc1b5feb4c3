"""The optimiser that all text trainers use."""

from collections.abc import Iterable

import torch
from transformers import get_linear_schedule_with_warmup

# The settings of Schröder and Heyer (arXiv 2406.09206).
WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0


class ScheduledOptimiser:
    """AdamW with linear warm-up, linear decay and gradient clipping. Biases and norms have no weight decay."""

    def __init__(
        self, parameters: Iterable[torch.nn.Parameter], learning_rate: float, warmup_step_count: int, step_count: int
    ) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        matrices = [parameter for parameter in self._parameters if parameter.ndim > 1]
        vectors = [parameter for parameter in self._parameters if parameter.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": WEIGHT_DECAY}, {"params": vectors, "weight_decay": 0.0}]
        self._adamw = torch.optim.AdamW(groups, lr=learning_rate, fused=True)
        # An attempt that ran out of memory may have left gradients.
        self._adamw.zero_grad()
        self._scheduler = get_linear_schedule_with_warmup(self._adamw, warmup_step_count, step_count)

    def step(self, losses: Iterable[torch.Tensor]) -> None:
        """Run one update on the sum of `losses`. With a generator, only one loss's graph is in memory at a time."""
        for loss in losses:
            torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        self._adamw.step()
        self._scheduler.step()
        self._adamw.zero_grad()
