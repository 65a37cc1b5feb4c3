"""The entry points of text fine-tuning, and the fine-tuned model with its weight file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from models.device import retry_with_smaller_batch
from models.text import fixed_step_training
from models.text.classifiers import BertClassifier, SetFitClassifier, TextClassifier
from models.text.encoder import TextEncoder, TokenIds, compute_token_limit, truncate_middle
from models.text.reference_self_training import run_self_training
from models.text.trainable_encoder import TrainableEncoder
from strategies.classification.targets import ClassTargets
from strategies.self_training.pseudo_labels import PseudoLabelSelection, PseudoLabelSelector

type TextModelType = Literal["setfit", "bert"]

# Memory limits on the tokens in one backward pass with the reference settings. 2,048 take about 3 GB for BERT.
CPU_MICRO_BATCH_TOKEN_COUNT = 2048
ACCELERATOR_MICRO_BATCH_TOKEN_COUNT = 16_384

# Consecutive runs share the encoder, and so its cache of frozen hidden states.
_get_trainable_encoder = lru_cache(maxsize=1)(TrainableEncoder)


@dataclass(frozen=True)
class FineTunedTextModel:
    """A fine-tuned encoder. It is valid until the next run or `load` in this process, which reuses `encoder`."""

    encoder: TrainableEncoder
    max_token_count: int
    step_count: int = 0
    pseudo_label_count: int = 0
    classifier: TextClassifier | None = None
    """The classifier that `fine_tune_reference_model` trained. It is not saved."""

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return (n, d) embeddings."""
        return self.encoder.embed(self.encoder.base_encoder.tokenize(texts, self.max_token_count))

    def predict(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, classes) probabilities and (n, d) embeddings."""
        if self.classifier is None:
            raise ValueError("predict requires a model that fine_tune_reference_model returned.")
        embeddings = self.embed(texts)
        return self.classifier.predict_probabilities(embeddings), embeddings

    def save(self, path: Path) -> None:
        """Write the trainable weights as safetensors. The metadata keys and tensor names are a released format."""
        metadata = {"layers": str(self.encoder.trainable_layer_count or ""), "max_tokens": str(self.max_token_count)}
        save_file(self.encoder.copy_weights(), path, metadata)

    @classmethod
    def load(cls, base_encoder: TextEncoder, path: Path) -> Self:
        """Read a file that `save` wrote for `base_encoder`."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        encoder = _get_trainable_encoder(base_encoder, int(metadata["layers"]) if metadata["layers"] else None)
        encoder.load_weights(load_file(path))
        return cls(encoder, int(metadata["max_tokens"]))


def fine_tune_text_model(
    base_encoder: TextEncoder,
    texts: Sequence[str],
    targets: ClassTargets,
    selection: PseudoLabelSelection | None,
    model_type: TextModelType,
    seed: int,
) -> FineTunedTextModel:
    """Fine-tune for a fixed number of steps, on `targets` and `selection`. A CPU trains only the upper layers."""
    layer_count = fixed_step_training.CPU_TRAINABLE_LAYER_COUNT if base_encoder.device.type == "cpu" else None
    encoder = _get_trainable_encoder(base_encoder, layer_count)
    sequences, token_limit = _tokenize_pool(base_encoder, texts)
    rng = _seed_generators(seed)

    def train_encoder(batch_size: int) -> int:
        use_contrastive_loss = model_type == "setfit"
        return fixed_step_training.train_encoder(
            encoder, sequences, targets, selection, use_contrastive_loss, batch_size, rng
        )

    step_count = retry_with_smaller_batch(train_encoder, fixed_step_training.BATCH_SIZE)
    return FineTunedTextModel(encoder, token_limit, step_count, len(selection.pseudo_targets) if selection else 0)


def fine_tune_reference_model(
    base_encoder: TextEncoder,
    texts: Sequence[str],
    targets: ClassTargets,
    selector: PseudoLabelSelector | None,
    model_type: TextModelType,
    seed: int,
    min_step_count: int = 0,
) -> FineTunedTextModel:
    """Fine-tune as Schröder and Heyer do (arXiv 2406.09206): all layers, on the model's own pseudo-labels."""
    encoder = _get_trainable_encoder(base_encoder, None)
    sequences, token_limit = _tokenize_pool(base_encoder, texts)
    rng = _seed_generators(seed)

    def train_classifier(micro_batch_token_count: int) -> tuple[TextClassifier, int]:
        def create_classifier() -> TextClassifier:
            encoder.reset_weights()
            if model_type == "bert":
                return BertClassifier(encoder, sequences, targets.class_count, micro_batch_token_count)
            return SetFitClassifier(encoder, sequences, targets.class_count, micro_batch_token_count, min_step_count)

        return run_self_training(create_classifier, targets, selector, rng)

    is_cpu = base_encoder.device.type == "cpu"
    classifier, pseudo_label_count = retry_with_smaller_batch(
        train_classifier, CPU_MICRO_BATCH_TOKEN_COUNT if is_cpu else ACCELERATOR_MICRO_BATCH_TOKEN_COUNT
    )
    return FineTunedTextModel(encoder, token_limit, classifier.step_count, pseudo_label_count, classifier)


def _tokenize_pool(base_encoder: TextEncoder, texts: Sequence[str]) -> tuple[list[TokenIds], int]:
    """Return the token ids of `texts`, truncated to the pool's token limit, and that limit."""
    sequences = base_encoder.tokenize(texts)
    token_limit = compute_token_limit(sequences)
    return [truncate_middle(sequence, token_limit) for sequence in sequences], token_limit


def _seed_generators(seed: int) -> np.random.Generator:
    """Seed torch's global generator, and return a NumPy generator with the same seed."""
    torch.manual_seed(seed)
    return np.random.default_rng(seed)
