"""Text embedding with any Hugging Face encoder or local model directory."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from models.device import copy_for_inference, retry_with_smaller_batch, select_device
from models.hub import resolve_encoder

type TokenIds = tuple[int, ...]

# The position limit of BERT-style encoders.
MAX_TOKEN_COUNT = 512
# The fraction of texts that the token limit covers (Schröder and Heyer, arXiv 2406.09206).
_TOKEN_LIMIT_QUANTILE = 0.95
# Batch sizes in tokens, set during development. On a CPU, a batch that fits the processor cache runs fastest.
_CPU_BATCH_TOKENS_PER_THREAD = 384
_ACCELERATOR_BATCH_TOKENS = 32_768
# A project uses at most two text encoders. The third entry is for a second project's.
_ENCODER_CACHE_SIZE = 3


class TextEncoder:
    """A pretrained encoder with its tokenizer. `commit` is the hub commit that was loaded, if there is one."""

    def __init__(self, name: str, commit: str | None) -> None:
        resolved = resolve_encoder(name, commit)
        self.commit = resolved.commit
        self.device = select_device()
        self.model = SentenceTransformer(
            str(resolved.path),
            device=str(self.device),
            # Without this, the model card code looks the path up on the hub.
            local_files_only=True,
            model_kwargs={"use_safetensors": True, "dtype": torch.float32},
        )
        self.architecture: str = get_transformer(self.model).config.model_type
        # The E5 family was trained with this prefix, which its files do not declare.
        self.prefix = "query: " if re.search(r"\be5-", Path(name).name) else ""
        self.max_token_count: int = min(self.model.max_seq_length or MAX_TOKEN_COUNT, MAX_TOKEN_COUNT)

    def tokenize(self, texts: Sequence[str], max_token_count: int = MAX_TOKEN_COUNT) -> list[TokenIds]:
        """Return each text's token ids, truncated to `max_token_count` and to the encoder's own limit."""
        encoding = self.model.tokenizer([self.prefix + text for text in texts], verbose=False)
        token_limit = min(max_token_count, self.max_token_count)
        return [truncate_middle(tuple(token_ids), token_limit) for token_ids in encoding["input_ids"]]

    def pad_batch(self, batch: Sequence[TokenIds]) -> dict[str, torch.Tensor]:
        """Return the padded input ids and the attention mask of `batch`, on the encoder's device."""
        input_ids = pad_sequence(
            [torch.tensor(sequence) for sequence in batch],
            batch_first=True,
            padding_value=self.model.tokenizer.pad_token_id or 0,
        )
        mask = torch.arange(input_ids.shape[1]) < torch.tensor([len(sequence) for sequence in batch])[:, None]
        return {"input_ids": input_ids.to(self.device), "attention_mask": mask.long().to(self.device)}

    def embed(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return two matrices with a row for each text: the sentence embedding, and the mean of an intermediate layer.

        The last layers are trained to represent a text's topic. The layer at three quarters of the depth also
        represents its style and sentiment, and needs no additional computation.
        """
        sentence_dimension = 0

        def encode_batch(batch: list[TokenIds]) -> torch.Tensor:
            nonlocal sentence_dimension
            inputs = self.pad_batch(batch)
            mask = inputs["attention_mask"][..., None]
            output = self._inference_model(inputs)
            hidden_states = output["all_layer_embeddings"]
            intermediate_states = hidden_states[(len(hidden_states) - 1) * 3 // 4].float()
            intermediate_mean = (intermediate_states * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)
            sentence_dimension = output["sentence_embedding"].shape[1]
            return torch.cat([output["sentence_embedding"], intermediate_mean], dim=1)

        with torch.inference_mode():
            embeddings = self.encode_in_batches(self.tokenize(texts), encode_batch).cpu().numpy()
        return [embeddings[:, :sentence_dimension], embeddings[:, sentence_dimension:]]

    def encode_in_batches(
        self,
        sequences: Sequence[TokenIds],
        encode_batch: Callable[[list[TokenIds]], torch.Tensor],
        max_token_count: int = MAX_TOKEN_COUNT,
    ) -> torch.Tensor:
        """Apply `encode_batch` to batches of similar length, and return its rows in the order of `sequences`.

        `max_token_count` is the number of tokens of a sequence that `encode_batch` processes.
        """

        def encode_all(batch_token_count: int) -> torch.Tensor:
            groups = list(group_by_length([sequence[:max_token_count] for sequence in sequences], batch_token_count))
            rows = torch.cat([encode_batch([sequences[index] for index in group]) for group in groups])
            return rows[np.argsort(np.concatenate(groups))]

        return retry_with_smaller_batch(encode_all, self.batch_token_count)

    @property
    def batch_token_count(self) -> int:
        """The maximum number of tokens in a batch, including padding."""
        if self.device.type == "cpu":
            return _CPU_BATCH_TOKENS_PER_THREAD * torch.get_num_threads()
        return _ACCELERATOR_BATCH_TOKENS

    @cached_property
    def _inference_model(self) -> SentenceTransformer:
        model = copy_for_inference(self.model, self.device)
        get_transformer(model).config.output_hidden_states = True
        return model


@lru_cache(maxsize=_ENCODER_CACHE_SIZE)
def load_text_encoder(name: str, commit: str | None, fingerprint: str = "") -> TextEncoder:
    """Return a `TextEncoder`, cached in memory. Pass a new `fingerprint` when a local directory's weights change."""
    return TextEncoder(name, commit)


def get_transformer(model: SentenceTransformer) -> PreTrainedModel:
    """Return the transformers model inside `model`."""
    if model.transformers_model is None:
        raise ValueError("The encoder has no transformer module.")
    return model.transformers_model


def get_layers(transformer: torch.nn.Module) -> torch.nn.ModuleList:
    """Return the layer stack of `transformer`, lowest first."""
    return next(module for module in transformer.modules() if isinstance(module, torch.nn.ModuleList))


def truncate_middle(sequence: TokenIds, max_token_count: int) -> TokenIds:
    """Keep the start and the end of a long sequence, which tend to hold its subject and its conclusion."""
    if len(sequence) <= max_token_count:
        return sequence
    head_length = max_token_count // 2
    return sequence[:head_length] + sequence[-(max_token_count - head_length) :]


def compute_token_limit(sequences: Sequence[TokenIds]) -> int:
    """Return the smallest power of two that covers 95% of the sequence lengths, at most `MAX_TOKEN_COUNT`."""
    length = np.quantile([len(sequence) for sequence in sequences], _TOKEN_LIMIT_QUANTILE, method="inverted_cdf")
    return min(MAX_TOKEN_COUNT, 1 << (max(2, int(length)) - 1).bit_length())


def group_by_length(sequences: Sequence[TokenIds], batch_token_count: int) -> Iterator[list[int]]:
    """Yield indices, longest sequence first, in groups of at most `batch_token_count` tokens after padding."""
    order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    start = 0
    while start < len(order):
        group_size = max(1, batch_token_count // max(1, len(sequences[order[start]])))
        yield order[start : start + group_size]
        start += group_size
