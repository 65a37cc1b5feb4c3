"""Access to cached embeddings by task key, and the requests that add to them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from backend.domain.contents import Content, LoadContents, Modality, truncate_text
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import EMPTY_FIELD_KEY, FieldKey, TaskKey
from backend.jobs.messages import EmbeddingRequest, EmbeddingResult
from backend.storage.embedding_cache import EmbeddingCache

# No content has this key, because hashes are not negative.
UNKNOWN_FIELD_KEY = FieldKey(-1)


def truncate_contents(contents: Iterable[Content]) -> list[Content]:
    """Return `contents` with each text truncated, as a job receives them."""
    return [truncate_text(content) if isinstance(content, str) else content for content in contents]


@dataclass(frozen=True)
class EncoderGroup:
    """Encoders that read the same inputs, and can therefore share a job."""

    encoders: tuple[EncoderSpec, ...]
    input_indices: tuple[int, ...]


def group_encoders(encoders: Sequence[EncoderSpec], modalities: Sequence[Modality]) -> list[EncoderGroup]:
    """Group `encoders` by their inputs. A fine-tuned one reads the primary input, and others all of their modality."""
    encoders_by_inputs: dict[tuple[int, ...], list[EncoderSpec]] = {}
    for encoder in encoders:
        input_indices = tuple(index for index, modality in enumerate(modalities) if modality == encoder.modality)
        encoders_by_inputs.setdefault((0,) if encoder.run_id else input_indices, []).append(encoder)
    return [EncoderGroup(tuple(group), input_indices) for input_indices, group in encoders_by_inputs.items()]


class EmbeddingStore:
    """An embedding cache with the mapping from each task to the contents that encoders read of it."""

    def __init__(
        self, cache: EmbeddingCache, get_field_key: Callable[[TaskKey, int], FieldKey], modalities: Sequence[Modality]
    ) -> None:
        """`modalities` has one entry for each input.

        `get_field_key` takes an input's index, and returns `UNKNOWN_FIELD_KEY` for a task that does not exist.
        """
        self.cache = cache
        self.get_field_key = get_field_key
        self.modalities = modalities

    def create_embedded_check(self, encoders: Sequence[EncoderSpec]) -> Callable[[FieldKey], bool]:
        """Return a function that tells whether every output of `encoders` is cached for a field key."""
        key_sets = [self.cache.get_keys(name) for encoder in encoders for name in encoder.output_names]

        def is_embedded(field_key: FieldKey) -> bool:
            for keys in key_sets:
                if field_key not in keys:
                    return field_key == EMPTY_FIELD_KEY
            return True

        return is_embedded

    def create_task_check(self, encoders: Sequence[EncoderSpec]) -> Callable[[TaskKey], bool]:
        """Return a function that tells whether `encoders` have embedded each of a task's inputs that they read."""
        get_field_key = self.get_field_key
        checks = [
            (self.create_embedded_check(group.encoders), input_index)
            for group in group_encoders(encoders, self.modalities)
            for input_index in group.input_indices
        ]

        def is_task_embedded(key: TaskKey) -> bool:
            for is_embedded, input_index in checks:  # noqa: SIM110
                if not is_embedded(get_field_key(key, input_index)):
                    return False
            return True

        return is_task_embedded

    def load_missing_contents(
        self, group: EncoderGroup, keys: Collection[TaskKey], load_contents: LoadContents
    ) -> dict[FieldKey, Content]:
        """Return the available contents of `keys` that the encoders of `group` read and have not embedded."""
        is_embedded = self.create_embedded_check(group.encoders)
        contents = {}
        for input_index in group.input_indices:
            missing_keys = [key for key in keys if not is_embedded(self.get_field_key(key, input_index))]
            for key, content in load_contents(missing_keys, input_index).items():
                contents[self.get_field_key(key, input_index)] = content
        return contents

    def filter_embedded(self, keys: Iterable[TaskKey], encoders: Sequence[EncoderSpec]) -> Iterator[TaskKey]:
        """Lazily yield those of `keys` for which every output of `encoders` is cached."""
        return filter(self.create_task_check(encoders), keys)

    def get_embeddings(self, output_name: str, keys: Sequence[TaskKey], input_index: int = 0) -> np.ndarray:
        """Return one row for each task, which is NaN if that input is empty or has not been embedded."""
        return self.cache.get_embeddings(output_name, [self.get_field_key(key, input_index) for key in keys])

    def pin_commit(self, encoder: EncoderSpec) -> EncoderSpec:
        """Return `encoder` with the commit that produced its cached embeddings, so that no other is mixed in."""
        return encoder.with_commit(self.cache.get_commit(encoder.cache_name))

    def create_request(
        self, encoders: Sequence[EncoderSpec], contents: Iterable[Content], weights: bytes = b""
    ) -> EmbeddingRequest:
        """Return the request to embed `contents`. `weights` are those of a fine-tuned encoder."""
        pinned_encoders = tuple(map(self.pin_commit, encoders))
        return EmbeddingRequest(encoders=pinned_encoders, contents=truncate_contents(contents), attachment=weights)

    def save_result(self, field_keys: Sequence[FieldKey], result: EmbeddingResult) -> None:
        """Cache the result of a request whose contents have `field_keys`."""
        for cache_name, commit in result.commits.items():
            self.cache.record_commit(cache_name, commit)
        for output_name, embeddings in result.embeddings.items():
            self.cache.add_embeddings(output_name, field_keys, embeddings)
