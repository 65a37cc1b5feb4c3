"""The learner of a classification tag: from labels and features to a model, a ranking and fine-tuning jobs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from backend.annotation_types.classification.control_tag import PATH_SEPARATOR, ClassificationTag, ClassIndices
from backend.annotation_types.classification.model import ClassificationModel
from backend.annotation_types.classification.strategy_selection import select_round_strategy
from backend.annotation_types.classification.training_job import create_fine_tuning_job
from backend.annotation_types.interfaces import RoundResult, TrainingJob
from backend.domain.contents import LoadContents, Modality
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.features.round_features import FeatureSpec, RoundFeatures
from strategies.candidate_pool import compute_pool_size
from strategies.classification.round import run_round
from strategies.classification.targets import ClassTargets, create_targets, encode_multi_hot
from strategies.feature_pool import FeaturePool


def normalize_class_name(class_name: str) -> str:
    """Return a class name as lower-case words: `card_arrival` and `CardArrival` become `card arrival`."""
    return re.sub(rf"(?<=[a-z])(?=[A-Z])|_+|{PATH_SEPARATOR}", " ", class_name).strip().lower()


class ClassificationLearner:
    """Implements `Learner[ClassIndices]` with linear heads on embeddings."""

    def __init__(self, tag: ClassificationTag, modality: Modality, options: Options) -> None:
        self._class_count = len(tag.class_names)
        self._options = options
        # An image encoder cannot embed a class name.
        self._class_texts: Sequence[str] = (
            list(map(normalize_class_name, tag.class_names)) if modality == "text" else []
        )

    def get_feature_spec(self) -> FeatureSpec:
        return FeatureSpec(compute_pool_size(self._class_count), tuple(self._class_texts))

    def run_round(
        self, features: RoundFeatures, labels: Mapping[TaskKey, ClassIndices], query_size: int, seed: int
    ) -> RoundResult[ClassIndices]:
        pool, targets = self._create_pool(features), self._create_targets(features, labels)
        candidate_rows = np.arange(len(features.labelled_keys), len(features.keys))
        output = run_round(pool, targets, select_round_strategy(self._options), query_size, seed, candidate_rows)
        model = ClassificationModel(output.ensemble, len(labels), list(labels))
        return RoundResult(features, labels, model, [features.keys[row] for row in output.ranking.tolist()])

    def can_fine_tune(self, previous_round: RoundResult[ClassIndices]) -> bool:
        return len({index for answer in previous_round.labels.values() for index in answer}) > 1

    def create_training_job(
        self, previous_round: RoundResult[ClassIndices], encoder: EncoderSpec, load_contents: LoadContents, seed: int
    ) -> TrainingJob:
        features = previous_round.features
        pool, targets = self._create_pool(features), self._create_targets(features, previous_round.labels)
        return create_fine_tuning_job(features, pool, targets, encoder, load_contents, self._options, seed)

    def _create_pool(self, features: RoundFeatures) -> FeaturePool:
        """Return the round's feature sets, with this tag's class names in those of texts."""
        class_name_features = features.project_reference_texts(self._class_texts)
        frozen_sets = tuple(
            replace(feature_set, class_name_features=names)
            for feature_set, names in zip(features.pool.frozen, class_name_features, strict=True)
        )
        return FeaturePool(frozen_sets, features.pool.fine_tuned)

    def _create_targets(self, features: RoundFeatures, labels: Mapping[TaskKey, ClassIndices]) -> ClassTargets:
        rows = np.array([features.row_by_key[key] for key in labels], int)
        return create_targets(rows, encode_multi_hot(list(labels.values()), self._class_count))
