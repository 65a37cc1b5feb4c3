"""The features of one round: which tasks it covers, and their feature sets."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self

import numpy as np

from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec
from backend.domain.fields import ModelInput
from backend.domain.keys import TaskKey, compute_field_key
from backend.features.candidate_pool import DistinctImageSelector, GetPixelEmbeddings, iterate_candidates
from backend.features.embedding_store import EmbeddingStore
from backend.features.feature_spaces import FeatureSpace, fit_frozen_spaces
from backend.features.field_spaces import fit_field_spaces
from backend.features.pipeline import FeaturePipeline
from strategies.feature_pool import FeaturePool, FineTunedFeatureSet

# A design choice: the projections are fitted again once they have seen at most this fraction of a round's tasks.
REFIT_OVERLAP_FRACTION = 0.8


@dataclass(frozen=True)
class FeatureSpec:
    """What a learner needs of the features."""

    candidate_count: int
    """The number of unlabelled tasks that a round should consider."""
    reference_texts: tuple[str, ...] = ()
    """Texts that must be embedded before the first round, such as class names."""


@dataclass(frozen=True)
class FineTunedEncoder:
    """The result of a fine-tuning run."""

    spec: EncoderSpec
    training_keys: tuple[TaskKey, ...]
    """The tasks whose labels it was trained on."""


@dataclass(frozen=True)
class RoundFeatures:
    """The features that all learners of a project share in one round. Row i of `pool` belongs to `keys[i]`."""

    labelled_keys: list[TaskKey]
    candidate_keys: list[TaskKey]
    pool: FeaturePool
    pipeline: FeaturePipeline
    frozen_spaces: tuple[FeatureSpace, ...]
    """The space of each frozen feature set."""

    @cached_property
    def keys(self) -> list[TaskKey]:
        return self.labelled_keys + self.candidate_keys

    @cached_property
    def row_by_key(self) -> dict[TaskKey, int]:
        return {key: row for row, key in enumerate(self.keys)}

    def project_reference_texts(self, texts: Sequence[str]) -> list[np.ndarray | None]:
        """Return the features of a `FeatureSpec`'s reference texts in each frozen feature set that can hold texts."""
        field_keys = list(map(compute_field_key, texts))
        return [space.project_reference_texts(field_keys) for space in self.frozen_spaces]

    def scale_prior_weights(self, factors: Sequence[float]) -> Self:
        """Return these features with each frozen feature set's prior weight multiplied by its factor."""
        frozen_sets = tuple(
            replace(feature_set, prior_weight=feature_set.prior_weight * factor)
            for feature_set, factor in zip(self.pool.frozen, factors, strict=True)
        )
        return replace(self, pool=replace(self.pool, frozen=frozen_sets))


class FeatureBuilder:
    """Builds each round's features. It keeps the fitted projections between rounds."""

    def __init__(
        self,
        store: EmbeddingStore,
        inputs: Sequence[ModelInput],
        encoders: Sequence[EncoderSpec],
        specs: Sequence[FeatureSpec],
    ) -> None:
        self.store = store
        self._inputs = inputs
        self.encoders = tuple(encoders)
        self.reference_texts = {compute_field_key(text): text for spec in specs for text in spec.reference_texts}
        self.fine_tuned: FineTunedEncoder | None = None
        self._candidate_count = max(spec.candidate_count for spec in specs)
        self._image_selector = DistinctImageSelector()
        self._frozen_spaces: tuple[FeatureSpace, ...] = ()
        self._fine_tuned_space: FeatureSpace | None = None

    @property
    def all_encoders(self) -> tuple[EncoderSpec, ...]:
        return (*self.encoders, self.fine_tuned.spec) if self.fine_tuned else self.encoders

    def get_embedded_keys(self, keys: Collection[TaskKey]) -> set[TaskKey]:
        """Return those of `keys` that the frozen encoders have embedded."""
        return set(self.store.filter_embedded(keys, self.encoders))

    def has_reference_embeddings(self) -> bool:
        text_encoders = [encoder for encoder in self.encoders if encoder.modality == "text"]
        return all(map(self.store.create_embedded_check(text_encoders), self.reference_texts))

    def select_candidates(
        self,
        unlabelled_keys: Collection[TaskKey],
        label_count: int,
        get_pixel_embeddings: GetPixelEmbeddings | None = None,
    ) -> list[TaskKey]:
        """Return the candidate pool, from the embedded tasks.

        A caller that can embed on demand passes `get_pixel_embeddings`, and then all tasks are eligible.
        """
        keys = iterate_candidates(unlabelled_keys, label_count)
        if not get_pixel_embeddings:
            keys = self.store.filter_embedded(keys, self.encoders)
            get_pixel_embeddings = partial(self.store.get_embeddings, PIXEL_ENCODER.output_names[0])
        # Similar images are no near-duplicates if another field differs.
        if PIXEL_ENCODER in self.encoders and len(self._inputs) == 1:
            return self._image_selector.select(keys, get_pixel_embeddings, self._candidate_count)
        return list(islice(keys, self._candidate_count))

    def build(self, labelled_keys: Collection[TaskKey], unlabelled_keys: Collection[TaskKey]) -> RoundFeatures | None:
        """Return the features of the embedded labelled tasks and of the candidate pool, or None if both are empty."""
        embedded_labelled_keys = sorted(self.get_embedded_keys(labelled_keys))
        candidate_keys = self.select_candidates(unlabelled_keys, len(labelled_keys))
        if not (keys := embedded_labelled_keys + candidate_keys):
            return None
        fitted_count = len(self._frozen_spaces[0].fitted_keys.intersection(keys)) if self._frozen_spaces else 0
        if fitted_count <= REFIT_OVERLAP_FRACTION * len(keys):
            self._frozen_spaces = fit_frozen_spaces(self.store, self.encoders, keys)
            if len(self._inputs) > 1:
                self._frozen_spaces += tuple(fit_field_spaces(self.store, self._inputs, self.encoders, keys))
        fine_tuned_set = self._create_fine_tuned_set(keys)
        pool = FeaturePool(tuple(space.create_feature_set(keys) for space in self._frozen_spaces), fine_tuned_set)
        return RoundFeatures(
            embedded_labelled_keys, candidate_keys, pool, self._create_pipeline(pool), self._frozen_spaces
        )

    def _create_fine_tuned_set(self, keys: list[TaskKey]) -> FineTunedFeatureSet | None:
        if not self.fine_tuned:
            return None
        covered_keys = list(self.store.filter_embedded(keys, [self.fine_tuned.spec]))
        if not covered_keys:
            return None
        output_names = self.fine_tuned.spec.output_names
        if not self._fine_tuned_space or self._fine_tuned_space.transform.output_names != output_names:
            self._fine_tuned_space = FeatureSpace(self.store, output_names, covered_keys)
        return FineTunedFeatureSet(
            self._fine_tuned_space.create_feature_set(covered_keys),
            np.flatnonzero(np.isin(keys, covered_keys)),
            np.flatnonzero(np.isin(keys, self.fine_tuned.training_keys)),
        )

    def _create_pipeline(self, pool: FeaturePool) -> FeaturePipeline:
        encoders = tuple(map(self.store.pin_commit, self.encoders))
        transforms = tuple(space.transform for space in self._frozen_spaces)
        if not (pool.fine_tuned and self.fine_tuned and self._fine_tuned_space):
            return FeaturePipeline(encoders, transforms)
        return FeaturePipeline(
            encoders, transforms, self.store.pin_commit(self.fine_tuned.spec), self._fine_tuned_space.transform
        )
