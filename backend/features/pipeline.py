"""The fitted transforms from encoders' embeddings to features, which are part of a saved model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from backend.domain.encoders import EncoderSpec
from backend.domain.keys import TaskKey
from strategies.projections import Projection

type GetEmbeddings = Callable[[str, Sequence[TaskKey], int], np.ndarray]
"""Takes an encoder output's name, tasks and an input's index. Returns a row for each task, of NaN if it has none."""


@dataclass(frozen=True)
class FeatureTransform:
    """The projection that produces one feature set from some encoder outputs."""

    output_names: tuple[str, ...]
    projection: Projection
    input_indices: tuple[int, ...]
    """The input of each of `output_names`."""

    def __call__(self, get_embeddings: GetEmbeddings, keys: Sequence[TaskKey]) -> np.ndarray:
        sources = zip(self.output_names, self.input_indices, strict=True)
        return self.project([get_embeddings(output_name, keys, input_index) for output_name, input_index in sources])

    def project(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Return the features of embeddings. A task that lacks an extra input gets the pool's mean, which is zero."""
        features = self.projection(parts)
        return np.nan_to_num(features) if any(self.input_indices) else features


@dataclass(frozen=True)
class TaskFeatures:
    """The features of some tasks. Row i of each matrix belongs to `keys[i]`."""

    keys: Sequence[TaskKey]
    frozen: list[np.ndarray]
    fine_tuned: np.ndarray | None
    """A row is NaN if the fine-tuned encoder has not embedded its task."""


@dataclass(frozen=True)
class FeaturePipeline:
    """The encoders of a model, with the transforms of their outputs."""

    encoders: tuple[EncoderSpec, ...]
    transforms: tuple[FeatureTransform, ...]
    fine_tuned_encoder: EncoderSpec | None = None
    fine_tuned_transform: FeatureTransform | None = None

    @property
    def all_encoders(self) -> tuple[EncoderSpec, ...]:
        return (*self.encoders, self.fine_tuned_encoder) if self.fine_tuned_encoder else self.encoders

    @property
    def run_id(self) -> str | None:
        """The fine-tuning run that the pipeline uses, if any."""
        return self.fine_tuned_encoder.run_id if self.fine_tuned_encoder else None

    def compute_features(self, get_embeddings: GetEmbeddings, keys: Sequence[TaskKey]) -> TaskFeatures:
        """Return the features of `keys`, which the frozen encoders must have embedded."""
        frozen = [transform(get_embeddings, keys) for transform in self.transforms]
        fine_tuned = self.fine_tuned_transform(get_embeddings, keys) if self.fine_tuned_transform else None
        return TaskFeatures(keys, frozen, fine_tuned)
