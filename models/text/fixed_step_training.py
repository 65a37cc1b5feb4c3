"""The default fine-tuning of a text encoder: a small, fixed number of steps on labels and pseudo-labels."""

from collections.abc import Sequence

import numpy as np
import torch

from models.text.encoder import MAX_TOKEN_COUNT, TokenIds
from models.text.losses import compute_contrastive_loss, compute_weighted_cross_entropy
from models.text.optimiser import ScheduledOptimiser
from models.text.trainable_encoder import TrainableEncoder
from strategies.classification.targets import ClassTargets
from strategies.self_training.pseudo_labels import PseudoLabelSelection

# The batch composition and the learning rates were set during development; no tuning run is recorded.
BATCH_SIZE = 32
LABELS_PER_BATCH = 8
# With more classes in a batch, too few items would have a positive pair.
MAX_CLASSES_PER_BATCH = 12
UPPER_LAYER_LEARNING_RATE = 4e-4
FULL_MODEL_LEARNING_RATE = 6e-5

# Design choices that limit the duration of a run.
CPU_TRAINABLE_LAYER_COUNT = 3
CPU_TOKEN_BUDGET = 40_000
MAX_CPU_STEP_COUNT = 60
MAX_ACCELERATOR_STEP_COUNT = 200
# Without this limit, long texts exhaust `CPU_TOKEN_BUDGET` in about four steps.
SAMPLED_TOKENS_PER_TEXT = 64
# Design choices for a small pool: it is trained for `MAX_EPOCH_COUNT` epochs, or `MIN_STEP_COUNT` steps if more.
MAX_EPOCH_COUNT = 4
MIN_STEP_COUNT = 10


def train_encoder(
    encoder: TrainableEncoder,
    sequences: Sequence[TokenIds],
    targets: ClassTargets,
    selection: PseudoLabelSelection | None,
    use_contrastive_loss: bool,
    batch_size: int,
    rng: np.random.Generator,
) -> int:
    """Fine-tune `encoder` from its pretrained weights, and return the number of steps.

    Items are sampled in proportion to their weights, so the loss itself is unweighted. The loss is contrastive
    if `use_contrastive_loss`, and otherwise the cross-entropy of a linear head.
    """
    device = encoder.device
    max_token_count = SAMPLED_TOKENS_PER_TEXT if encoder.has_frozen_layers else MAX_TOKEN_COUNT
    step_count = _compute_step_count(sequences, max_token_count, batch_size, device)
    encoder.reset_weights()
    # Dropout is off on a CPU, where generating its masks takes a third of the time.
    encoder.model.train(device.type != "cpu")
    head = torch.nn.Linear(encoder.dimension, targets.class_count, device=device)
    learning_rate = UPPER_LAYER_LEARNING_RATE if encoder.has_frozen_layers else FULL_MODEL_LEARNING_RATE
    parameters = [*encoder.model.parameters(), *head.parameters()]
    optimiser = ScheduledOptimiser(parameters, learning_rate, step_count // 10, step_count)
    for _ in range(step_count):
        rows, batch_targets = _sample_batch(targets, selection, batch_size, rng)
        embeddings = encoder([sequences[row] for row in rows], max_token_count)
        loss_targets = torch.as_tensor(batch_targets, device=device)
        if use_contrastive_loss:
            loss = compute_contrastive_loss(embeddings, loss_targets)
        else:
            loss = compute_weighted_cross_entropy(head(embeddings), loss_targets, 1.0)
        optimiser.step([loss])
    return step_count


def _compute_step_count(
    sequences: Sequence[TokenIds], max_token_count: int, batch_size: int, device: torch.device
) -> int:
    device_limit = MAX_ACCELERATOR_STEP_COUNT
    if device.type == "cpu":
        mean_length = float(np.mean([min(max_token_count, len(sequence)) for sequence in sequences]))
        device_limit = max(1, min(MAX_CPU_STEP_COUNT, round(CPU_TOKEN_BUDGET / batch_size / mean_length)))
    return min(device_limit, max(MIN_STEP_COUNT, MAX_EPOCH_COUNT * len(sequences) // batch_size))


def _sample_batch(
    targets: ClassTargets, selection: PseudoLabelSelection | None, batch_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and loss targets of one batch: pseudo-labels, then annotators' labels up to `batch_size`."""
    batch_classes = rng.permutation(np.unique(targets.classes))[:MAX_CLASSES_PER_BATCH]

    def sample_targets(source: ClassTargets, weights: np.ndarray | float, max_count: int) -> ClassTargets:
        sampling_weights = np.isin(source.classes, batch_classes) * weights
        sample_size = min(max_count, int(np.count_nonzero(sampling_weights)))
        if not sample_size:
            return source[np.arange(0)]
        return source[rng.choice(len(source), sample_size, replace=False, p=sampling_weights / sampling_weights.sum())]

    if selection is None:
        samples = [sample_targets(targets, 1.0, batch_size)]
    else:
        max_pseudo_label_count = batch_size - batch_size * LABELS_PER_BATCH // BATCH_SIZE
        pseudo_sample = sample_targets(selection.pseudo_targets, selection.weights, max_pseudo_label_count)
        samples = [pseudo_sample, sample_targets(targets, selection.label_weights, batch_size - len(pseudo_sample))]
    rows = np.concatenate([sample.rows for sample in samples])
    return rows, np.concatenate([sample.loss_targets for sample in samples])
