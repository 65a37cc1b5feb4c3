"""SetFit and BERT-style classifiers with the settings of Schröder and Heyer (arXiv 2406.09206)."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from models.text.encoder import TokenIds
from models.text.losses import compute_pair_loss, compute_weighted_cross_entropy
from models.text.optimiser import ScheduledOptimiser
from models.text.trainable_encoder import TrainableEncoder
from strategies.classification.targets import ClassTargets

# All of these come from the paper and its published code.
LEARNING_RATE = 2e-5
MAX_EPOCH_COUNT = 15
EARLY_STOPPING_PATIENCE = 5
EARLY_STOPPING_ACCURACY = 0.99
MAX_WARMUP_STEP_COUNT = 100
VALIDATION_STRIDE = 10
BATCH_SIZE_BY_TOKEN_LIMIT = {64: 40, 128: 24, 256: 18, math.inf: 14}


class TextClassifier(ABC):
    """An encoder with a head, for the tokenized texts `sequences`, which `ClassTargets.rows` index.

    `micro_batch_token_count` limits the tokens in one backward pass. It affects memory use and not the result.
    """

    def __init__(
        self, encoder: TrainableEncoder, sequences: Sequence[TokenIds], class_count: int, micro_batch_token_count: int
    ) -> None:
        self.encoder = encoder
        self.sequences = sequences
        self.class_count = class_count
        self.step_count = 0
        max_length = max(map(len, sequences))
        self._batch_size = next(size for limit, size in BATCH_SIZE_BY_TOKEN_LIMIT.items() if max_length <= limit)
        self._micro_batch_size = max(2, micro_batch_token_count // max_length)

    @abstractmethod
    def fit(
        self, targets: ClassTargets, weights: np.ndarray, rng: np.random.Generator, is_final_fit: bool = True
    ) -> None:
        """Continue training from the current weights. `is_final_fit` is False if self-training follows."""

    @abstractmethod
    def predict_probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (n, classes) probabilities for the encoder's (n, d) `embeddings`."""

    def embed(self, rows: np.ndarray, use_dropout: bool = False) -> np.ndarray:
        """Return the embeddings of the sequences at `rows`, without gradients."""
        return self.encoder.embed([self.sequences[row] for row in rows], use_dropout)

    def _encode_rows(self, rows: np.ndarray) -> torch.Tensor:
        return self.encoder([self.sequences[row] for row in rows])

    def _to_tensor(self, values: np.ndarray) -> torch.Tensor:
        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.as_tensor(values, dtype=dtype, device=self.encoder.device)

    def _train_epoch(
        self,
        optimiser: ScheduledOptimiser,
        indices: np.ndarray,
        micro_batch_size: int,
        compute_loss: Callable[[np.ndarray], torch.Tensor],
    ) -> None:
        """Run one step for each batch of `indices`, accumulating its mean loss over micro-batches."""
        self.encoder.model.train()
        for batch in _split_batches(indices, self._batch_size):
            optimiser.step(
                compute_loss(micro_batch) * len(micro_batch) / len(batch)
                for micro_batch in _split_batches(batch, micro_batch_size)
            )
            self.step_count += 1


class SetFitClassifier(TextClassifier):
    """SetFit (Tunstall et al. 2022): contrastive pairs for the encoder, then logistic regression.

    Each item is in one positive and one negative pair, for one epoch. `min_step_count` samples further pairs,
    for a control experiment that trains as long as self-training does.
    """

    def __init__(
        self,
        encoder: TrainableEncoder,
        sequences: Sequence[TokenIds],
        class_count: int,
        micro_batch_token_count: int,
        min_step_count: int = 0,
    ) -> None:
        super().__init__(encoder, sequences, class_count, micro_batch_token_count)
        self._min_step_count = min_step_count

    def fit(
        self, targets: ClassTargets, weights: np.ndarray, rng: np.random.Generator, is_final_fit: bool = True
    ) -> None:
        self._seen_classes = np.flatnonzero(targets.class_counts)
        if len(self._seen_classes) < 2:
            return
        iteration_count = max(1, math.ceil(self._min_step_count * self._batch_size / (2 * len(targets))))
        pairs = np.concatenate([sample_pairs(targets.classes, rng) for _ in range(iteration_count)])
        step_count = math.ceil(len(pairs) / self._batch_size)

        def compute_loss(pair_indices: np.ndarray) -> torch.Tensor:
            batch_pairs = pairs[pair_indices]
            embeddings = self._encode_rows(targets.rows[batch_pairs].ravel())
            is_same_class = targets.classes[batch_pairs[:, 0]] == targets.classes[batch_pairs[:, 1]]
            return compute_pair_loss(
                embeddings[::2], embeddings[1::2], self._to_tensor(is_same_class), self._to_tensor(weights[batch_pairs])
            )

        warmup_step_count = math.ceil(step_count / 10)
        optimiser = ScheduledOptimiser(self.encoder.model.parameters(), LEARNING_RATE, warmup_step_count, step_count)
        self._train_epoch(optimiser, rng.permutation(len(pairs)), self._micro_batch_size // 2, compute_loss)
        self._head = LogisticRegression(max_iter=1000).fit(self.embed(targets.rows), targets.classes)

    def predict_probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (n, classes) probabilities, which are 0 for a class that was absent from training."""
        probabilities = np.zeros((len(embeddings), self.class_count), np.float32)
        has_head = len(self._seen_classes) > 1
        probabilities[:, self._seen_classes] = self._head.predict_proba(embeddings) if has_head else 1
        return probabilities


class BertClassifier(TextClassifier):
    """Fine-tuning with a linear head and cross-entropy (Devlin et al. 2019), on the pooled embedding.

    A tenth of each class is the validation set. Training stops after `EARLY_STOPPING_PATIENCE` epochs without a
    lower validation loss, or when training accuracy exceeds `EARLY_STOPPING_ACCURACY`. The best epoch is restored.
    """

    def __init__(
        self, encoder: TrainableEncoder, sequences: Sequence[TokenIds], class_count: int, micro_batch_token_count: int
    ) -> None:
        super().__init__(encoder, sequences, class_count, micro_batch_token_count)
        self._head = torch.nn.Linear(encoder.dimension, class_count, device=encoder.device)

    def fit(
        self, targets: ClassTargets, weights: np.ndarray, rng: np.random.Generator, is_final_fit: bool = True
    ) -> None:
        training_indices, validation_indices = _split_validation_set(targets, rng)
        max_step_count = MAX_EPOCH_COUNT * math.ceil(len(training_indices) / self._batch_size)
        warmup_step_count = min(max_step_count // 10, MAX_WARMUP_STEP_COUNT)
        parameters = [*self.encoder.model.parameters(), *self._head.parameters()]
        optimiser = ScheduledOptimiser(parameters, LEARNING_RATE, warmup_step_count, max_step_count - warmup_step_count)
        is_correct: list[bool] = []

        def compute_loss(indices: np.ndarray) -> torch.Tensor:
            logits = self._head(self._encode_rows(targets.rows[indices]))
            classes = self._to_tensor(targets.classes[indices])
            is_correct.extend((logits.argmax(dim=1) == classes).tolist())
            return compute_weighted_cross_entropy(logits, classes, self._to_tensor(weights[indices]))

        best_loss, best_epoch, checkpoint = math.inf, 0, None
        for epoch in range(MAX_EPOCH_COUNT):
            is_correct.clear()
            self._train_epoch(optimiser, rng.permutation(training_indices), self._micro_batch_size, compute_loss)
            if len(validation_indices):
                validation_loss = self._compute_validation_loss(targets[validation_indices])
                if validation_loss < best_loss:
                    best_loss, best_epoch = validation_loss, epoch
                    checkpoint = self.encoder.copy_weights(), copy.deepcopy(self._head)
            has_plateaued = checkpoint is not None and epoch - best_epoch >= EARLY_STOPPING_PATIENCE
            if has_plateaued or (is_final_fit and np.mean(is_correct) > EARLY_STOPPING_ACCURACY):
                break
        if checkpoint:
            encoder_weights, self._head = checkpoint
            self.encoder.load_weights(encoder_weights)

    def predict_probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self._head(self._to_tensor(embeddings)).numpy(force=True), axis=1))

    def _compute_validation_loss(self, targets: ClassTargets) -> float:
        probabilities = self.predict_probabilities(self.embed(targets.rows))
        return float(-np.log(probabilities[np.arange(len(targets)), targets.classes] + 1e-12).mean())


def sample_pairs(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (2n, 2) indices: each item with an item of its class (possibly itself), and with one of another."""
    pairs = []
    for class_index in np.unique(classes):
        members, non_members = np.flatnonzero(classes == class_index), np.flatnonzero(classes != class_index)
        for candidates in (members, non_members):
            pairs.append(np.column_stack([members, rng.choice(candidates, len(members))]))
    return np.concatenate(pairs)


def _split_validation_set(targets: ClassTargets, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the training indices and the stratified validation indices of `targets`."""
    indices_by_class = np.lexsort((rng.random(len(targets)), targets.classes))
    validation_indices = indices_by_class[VALIDATION_STRIDE // 2 :: VALIDATION_STRIDE]
    # The only item of a class stays in the training set.
    validation_indices = validation_indices[targets.class_counts[targets.classes[validation_indices]] > 1]
    return np.setdiff1d(indices_by_class, validation_indices), validation_indices


def _split_batches(values: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    return (values[start : start + batch_size] for start in range(0, len(values), batch_size))
