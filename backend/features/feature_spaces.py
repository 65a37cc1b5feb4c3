"""The fitting of projections to a pool's embeddings."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from backend.domain.encoders import PIXEL_ENCODER, EncoderSpec
from backend.domain.keys import FieldKey, TaskKey
from backend.features.embedding_store import EmbeddingStore
from backend.features.pipeline import FeatureTransform
from strategies.diffusion_map import DiffusionMap, compute_neighbor_similarity
from strategies.feature_pool import FeatureSet
from strategies.projections import Projection, SvdProjection

# Set during development on MNIST and on photographs. Digits and drawings reach `FULL_WEIGHT_SIMILARITY`, from which
# pixel features count as much as the encoder's. Photographs reach about a third of it.
PIXEL_DIMENSION_COUNT = 100
FULL_WEIGHT_SIMILARITY = 0.6
SIMILARITY_EXPONENT = 4
MIN_PRIOR_WEIGHT = 0.02
# A limit on the time of the nearest-neighbour search.
SIMILARITY_SAMPLE_SIZE = 1500


def _fit_svd(parts: Sequence[np.ndarray]) -> SvdProjection:
    """Fit a projection to the tasks that have the input."""
    present_mask = ~np.isnan(parts[0][:, 0])
    return SvdProjection.fit([part[present_mask] for part in parts])


class FeatureSpace:
    """A projection of some encoder outputs that is fitted to `keys`. It caches the features of the latest round."""

    def __init__(
        self,
        store: EmbeddingStore,
        output_names: Sequence[str],
        keys: Sequence[TaskKey],
        fit_projection: Callable[[Sequence[np.ndarray]], Projection] = _fit_svd,
        input_indices: Sequence[int] = (),
    ) -> None:
        """`input_indices` has the input of each of `output_names`. By default it is the primary one."""
        self._store = store
        input_indices = tuple(input_indices) or (0,) * len(output_names)
        sources = zip(output_names, input_indices, strict=True)
        embeddings = [store.get_embeddings(output_name, keys, input_index) for output_name, input_index in sources]
        self.transform = FeatureTransform(tuple(output_names), fit_projection(embeddings), input_indices)
        self.fitted_keys = set(keys)
        self.prior_weight = 1.0
        self._features_by_key = dict(zip(keys, self.transform.project(embeddings), strict=True))

    def get_features(self, keys: Sequence[TaskKey]) -> np.ndarray:
        """Return one row for each key, projecting only those that are not cached."""
        if new_keys := [key for key in keys if key not in self._features_by_key]:
            new_features = self.transform(self._store.get_embeddings, new_keys)
            self._features_by_key.update(zip(new_keys, new_features, strict=True))
        return np.stack([self._features_by_key[key] for key in keys])

    def create_feature_set(self, keys: Sequence[TaskKey]) -> FeatureSet:
        """Return the features of a round's `keys`, and evict all others from the cache."""
        features = self.get_features(keys)
        self._features_by_key = dict(zip(keys, features, strict=True))
        return FeatureSet(features, prior_weight=self.prior_weight)

    def project_reference_texts(self, field_keys: Sequence[FieldKey]) -> np.ndarray | None:
        """Return the features of texts that are not tasks, such as class names, or None if this space has none."""
        projection = self.transform.projection
        is_text = self._store.modalities[self.transform.input_indices[0]] == "text"
        if not (field_keys and is_text and isinstance(projection, SvdProjection)):
            return None
        cache = self._store.cache
        return projection.project_class_names(
            [cache.get_embeddings(n, field_keys) for n in self.transform.output_names]
        )


def fit_frozen_spaces(
    store: EmbeddingStore, encoders: Sequence[EncoderSpec], keys: Sequence[TaskKey]
) -> tuple[FeatureSpace, ...]:
    """Return the primary input's spaces: one for texts, or SVD and diffusion for an image encoder and for pixels."""
    encoders = [encoder for encoder in encoders if encoder.modality == store.modalities[0]]
    output_names = [name for encoder in encoders if encoder != PIXEL_ENCODER for name in encoder.output_names]
    encoder_space = FeatureSpace(store, output_names, keys)
    if PIXEL_ENCODER not in encoders:
        return (encoder_space,)
    pixel_spaces = [
        FeatureSpace(store, PIXEL_ENCODER.output_names, keys, fit_projection)
        for fit_projection in (partial(SvdProjection.fit, dimension_count=PIXEL_DIMENSION_COUNT), DiffusionMap.fit)
    ]
    # Where similar pixels do not mean similar content, the labels alone would take too long to show it.
    sample_keys = keys[:SIMILARITY_SAMPLE_SIZE]
    similarity = compute_neighbor_similarity(
        pixel_spaces[0].get_features(sample_keys), encoder_space.get_features(sample_keys)
    )
    for space in pixel_spaces:
        relative_similarity = similarity / FULL_WEIGHT_SIMILARITY
        space.prior_weight = float(np.clip(relative_similarity**SIMILARITY_EXPONENT, MIN_PRIOR_WEIGHT, 1))
    return encoder_space, FeatureSpace(store, output_names, keys, DiffusionMap.fit), *pixel_spaces
