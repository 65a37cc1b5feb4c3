"""Inference with a saved model on tasks that may have no cached embeddings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from backend.annotation_types.project_model import ProjectModel
from backend.domain.answers import TaskPrediction
from backend.domain.contents import LoadContents
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import EMPTY_FIELD_KEY, FieldKey, TaskKey
from backend.features.embedding_store import group_encoders, truncate_contents
from backend.jobs.executor import JobExecutor
from backend.jobs.messages import EmbeddingRequest, EmbeddingResult
from backend.storage.embedding_cache import STORED_DTYPE, EmbeddingCache

# A limit on the memory of one embedding job.
BATCH_SIZE = 500

type EmbeddingsByOutput = dict[str, dict[FieldKey, np.ndarray]]


@dataclass(frozen=True)
class BatchInference:
    """Reads embeddings from `cache` and computes the missing ones. It writes nothing: a server may be running."""

    load_contents: LoadContents
    get_field_key: Callable[[TaskKey, int], FieldKey]
    weights_by_run: Mapping[str, bytes]
    executor: JobExecutor
    cache: EmbeddingCache | None = None

    def predict(self, model: ProjectModel, keys: Sequence[TaskKey]) -> dict[TaskKey, TaskPrediction]:
        """Return the predictions for those of `keys` whose content can be read, in the order of `keys`."""
        predictions: dict[TaskKey, TaskPrediction] = {}
        for batch in itertools.batched(keys, BATCH_SIZE, strict=False):
            predictions |= self._predict_batch(model, batch)
        return predictions

    def pin_commit(self, encoder: EncoderSpec) -> EncoderSpec:
        """Return `encoder` with the commit of the cached embeddings, if it has none."""
        return encoder.with_commit(self.cache.get_commit(encoder.cache_name)) if self.cache else encoder

    def _predict_batch(self, model: ProjectModel, keys: Sequence[TaskKey]) -> dict[TaskKey, TaskPrediction]:
        embeddings: EmbeddingsByOutput = defaultdict(dict)
        unreadable_keys: set[TaskKey] = set()
        for group in group_encoders(model.pipeline.all_encoders, [fields[0].modality for fields in model.inputs]):
            for encoder, input_index in itertools.product(group.encoders, group.input_indices):
                unreadable_keys |= self._add_embeddings(embeddings, encoder, keys, input_index)

        def get_embeddings(output_name: str, keys: Sequence[TaskKey], input_index: int) -> np.ndarray:
            rows = embeddings[output_name]
            missing_row = np.full_like(next(iter(rows.values()), np.empty(1, np.float32)), np.nan)
            return np.stack([rows.get(self.get_field_key(key, input_index), missing_row) for key in keys])

        return model.predict(get_embeddings, [key for key in keys if key not in unreadable_keys])

    def _add_embeddings(
        self, embeddings: EmbeddingsByOutput, encoder: EncoderSpec, keys: Sequence[TaskKey], input_index: int
    ) -> set[TaskKey]:
        """Add `encoder`'s outputs for one input of `keys`, and return the keys whose content cannot be read."""
        field_keys = {key: self.get_field_key(key, input_index) for key in keys}
        if self.cache:
            for name in encoder.output_names:
                cached_rows = self.cache.get_embeddings(name, list(field_keys.values()))
                pairs = zip(field_keys.values(), cached_rows, strict=True)
                embeddings[name] |= {field_key: row for field_key, row in pairs if not np.isnan(row[0])}
        missing_keys = [
            key
            for key, field_key in field_keys.items()
            if field_key != EMPTY_FIELD_KEY and any(field_key not in embeddings[name] for name in encoder.output_names)
        ]
        contents = self.load_contents(missing_keys, input_index) if missing_keys else {}
        if contents:
            request = EmbeddingRequest(
                encoders=(self.pin_commit(encoder),),
                contents=truncate_contents(contents.values()),
                attachment=self.weights_by_run[encoder.run_id] if encoder.run_id else b"",
            )
            for name, matrix in self.executor.execute(request, EmbeddingResult).embeddings.items():
                # Rounding to the cache's precision gives a task the same prediction with the cache and without.
                rows = matrix.astype(STORED_DTYPE).astype(np.float32)
                embeddings[name] |= {field_keys[key]: row for key, row in zip(contents, rows, strict=True)}
        # An optional file that has just failed now counts as empty.
        return {
            key
            for key in set(missing_keys) - contents.keys()
            if self.get_field_key(key, input_index) != EMPTY_FIELD_KEY
        }
