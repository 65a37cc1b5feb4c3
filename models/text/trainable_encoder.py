"""A text encoder with trainable upper layers and a cache of the frozen lower layers' output."""

import copy
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from torch.nn.utils.rnn import pad_sequence

from models.device import copy_for_inference, create_autocast_context
from models.text.encoder import MAX_TOKEN_COUNT, TextEncoder, TokenIds, get_layers, get_transformer, group_by_length

# In these architectures, a layer's output is the next layer's only input, so the stack can be split at any layer.
SPLITTABLE_ARCHITECTURES = frozenset({"bert", "camembert", "distilbert", "electra", "mpnet", "roberta", "xlm-roberta"})
# A memory limit, set during development.
MAX_CACHE_BYTES = 1_500_000_000


class TrainableEncoder:
    """An encoder whose `model` holds the last `trainable_layer_count` layers, or all layers if that is None.

    The frozen layers' hidden states for a text never change, so they are cached, up to `MAX_CACHE_BYTES`.
    Training and embedding then compute only the trainable layers.
    """

    def __init__(self, base_encoder: TextEncoder, trainable_layer_count: int | None) -> None:
        self.base_encoder = base_encoder
        self.device = base_encoder.device
        self.trainable_layer_count = trainable_layer_count
        self.model = copy.deepcopy(base_encoder.model)
        # Under SetFit's regularised head, unit-length embeddings never reach HAST's confidence threshold.
        if type(self.model[-1]).__name__ == "Normalize":
            del self.model[-1]
        self._frozen_transformer: torch.nn.Module | None = None
        self._state_cache: OrderedDict[TokenIds, torch.Tensor] = OrderedDict()
        self._cache_bytes = 0
        if trainable_layer_count is not None and base_encoder.architecture in SPLITTABLE_ARCHITECTURES:
            self._split_layers(trainable_layer_count)
        self._pretrained_weights = self.copy_weights()
        self.dimension: int = self.model.get_embedding_dimension() or 0

    @property
    def has_frozen_layers(self) -> bool:
        return self._frozen_transformer is not None

    def copy_weights(self) -> dict[str, torch.Tensor]:
        """Return a copy of the trainable weights on the CPU."""
        parameters = self.model.named_parameters()
        return {name: parameter.detach().cpu().clone() for name, parameter in parameters if parameter.requires_grad}

    def load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """Load the result of `copy_weights`."""
        if weights.keys() != self._pretrained_weights.keys():
            raise ValueError("The weights belong to other layers than the encoder's trainable layers.")
        self.model.load_state_dict(weights, strict=False)

    def reset_weights(self) -> None:
        """Restore the pretrained weights."""
        self.load_weights(self._pretrained_weights)

    def __call__(self, sequences: Sequence[TokenIds], max_token_count: int = MAX_TOKEN_COUNT) -> torch.Tensor:
        """Return (n, d) embeddings with gradients.

        Above frozen layers, a longer sequence is reduced to a random sample of `max_token_count` tokens. The
        frozen layers process the whole sequence, so each sampled token's hidden state includes its context.
        """
        self._cache_frozen_states(sequences)
        with create_autocast_context(self.device):
            return self.base_encoder.encode_in_batches(
                sequences, lambda batch: self._encode_batch(self.model, batch, max_token_count), max_token_count
            ).float()

    def embed(self, sequences: Sequence[TokenIds], use_dropout: bool = False) -> np.ndarray:
        """Return (n, d) embeddings without gradients."""
        model = copy_for_inference(self.model, self.device).train(use_dropout)
        with torch.no_grad():
            embeddings = self.base_encoder.encode_in_batches(sequences, lambda batch: self._encode_batch(model, batch))
        return embeddings.float().cpu().numpy()

    def _split_layers(self, trainable_layer_count: int) -> None:
        """Move the layers below the last `trainable_layer_count` from `model` to `_frozen_transformer`."""
        transformer = get_transformer(self.model)
        frozen_layer_count = len(get_layers(transformer)) - trainable_layer_count
        if frozen_layer_count <= 0:
            return
        lower_transformer = copy.deepcopy(transformer)
        del get_layers(lower_transformer)[frozen_layer_count:]
        self._frozen_transformer = copy_for_inference(lower_transformer, self.device)
        del get_layers(transformer)[:frozen_layer_count]
        transformer.get_submodule("embeddings").requires_grad_(False)

    def _encode_batch(
        self, model: SentenceTransformer, batch: list[TokenIds], max_token_count: int = MAX_TOKEN_COUNT
    ) -> torch.Tensor:
        if self._frozen_transformer is None:
            return torch.as_tensor(model(self.base_encoder.pad_batch(batch))["sentence_embedding"])
        self._cache_frozen_states(batch)
        inputs = self.base_encoder.pad_batch([sequence[:max_token_count] for sequence in batch])
        sampled_states = [_sample_token_states(self._state_cache[sequence], max_token_count) for sequence in batch]
        hidden_states = pad_sequence(sampled_states, batch_first=True)
        # The hook replaces the embedding layer's output, so the first trainable layer receives the cached states.
        embedding_layer = get_transformer(model).get_submodule("embeddings")
        with embedding_layer.register_forward_hook(lambda _module, _inputs, output: hidden_states.to(output)):
            return torch.as_tensor(model(inputs)["sentence_embedding"])

    def _cache_frozen_states(self, sequences: Sequence[TokenIds]) -> None:
        """Ensure that `_state_cache` holds the frozen layers' output for `sequences`."""
        if self._frozen_transformer is None:
            return
        required = set(sequences)
        missing = [sequence for sequence in dict.fromkeys(sequences) if sequence not in self._state_cache]
        # The newest entries are evicted first. Otherwise each pass over a pool that exceeds the cache would
        # evict every entry before its reuse.
        while self._cache_bytes > MAX_CACHE_BYTES and (newest := next(reversed(self._state_cache))) not in required:
            self._cache_bytes -= self._state_cache.pop(newest).nbytes
        for group in group_by_length(missing, self.base_encoder.batch_token_count):
            batch = [missing[index] for index in group]
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                hidden_states = self._frozen_transformer(**self.base_encoder.pad_batch(batch)).last_hidden_state
            for sequence, token_states in zip(batch, hidden_states, strict=True):
                self._state_cache[sequence] = token_states[: len(sequence)].to("cpu", torch.float16, copy=True)
                self._cache_bytes += self._state_cache[sequence].nbytes


def _sample_token_states(token_states: torch.Tensor, max_token_count: int) -> torch.Tensor:
    """Return the first row, which CLS pooling reads, and a random sample of the other rows in their order."""
    if len(token_states) <= max_token_count:
        return token_states
    sampled_indices = 1 + torch.randperm(len(token_states) - 1)[: max_token_count - 1].sort().values
    # The rows are indexed because `torch.cat` rejects float16 tensors under bfloat16 autocast.
    return token_states[[0, *sampled_indices.tolist()]]
