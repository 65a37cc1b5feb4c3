"""The model of a classification tag: from features to predictions and label issues."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from backend.annotation_types.classification.control_tag import ClassIndices
from backend.annotation_types.interfaces import LabelIssue
from backend.domain.answers import Prediction
from backend.domain.keys import TaskKey
from backend.features.pipeline import TaskFeatures
from strategies.classification.ensemble import Ensemble
from strategies.classification.targets import decode_multi_hot, encode_multi_hot
from strategies.evaluation.label_issues import compute_label_issue_scores
from strategies.evaluation.metrics import compute_margin

# A design choice: with fewer labels, out-of-fold probabilities are too noisy to question one.
MIN_LABEL_COUNT_FOR_ISSUES = 20


@dataclass(frozen=True)
class ClassificationModel:
    """A calibrated ensemble of linear heads. It implements `Model[ClassIndices]`."""

    ensemble: Ensemble
    label_count: int
    out_of_fold_keys: Sequence[TaskKey] = ()
    """The task of each row of the ensemble's out-of-fold probabilities. A model from a file has neither."""

    @property
    def fine_tuned_share(self) -> float:
        return self.ensemble.fine_tuned_share

    def predict_answers(self, features: TaskFeatures) -> list[Prediction[ClassIndices] | None]:
        if not self.label_count:
            return [None] * len(features.keys)
        return [*self._create_predictions(self._predict_probabilities(features))]

    def predict_out_of_fold(self, keys: Collection[TaskKey]) -> dict[TaskKey, Prediction[ClassIndices]]:
        probabilities, requested_keys = self.ensemble.out_of_fold_probabilities, set(keys)
        row_by_key = {key: row for row, key in enumerate(self.out_of_fold_keys) if key in requested_keys}
        if probabilities is None or not row_by_key:
            return {}
        return dict(zip(row_by_key, self._create_predictions(probabilities[list(row_by_key.values())]), strict=True))

    def find_label_issues(
        self, labels: Mapping[TaskKey, ClassIndices], holdout_features: TaskFeatures | None, limit: int
    ) -> list[LabelIssue[ClassIndices]]:
        probabilities, keys = self.ensemble.out_of_fold_probabilities, list(self.out_of_fold_keys)
        if probabilities is None or len(keys) < MIN_LABEL_COUNT_FOR_ISSUES:
            return []
        if holdout_features:
            probabilities = np.vstack([probabilities, self._predict_probabilities(holdout_features)])
            keys += holdout_features.keys
        class_mask = encode_multi_hot([labels.get(key, ()) for key in keys], probabilities.shape[1])
        scores = compute_label_issue_scores(probabilities, class_mask) * [key in labels for key in keys]
        rows = np.argsort(-scores)[: min(limit, int(np.count_nonzero(scores)))]
        predicted_answers = map(decode_multi_hot, self.ensemble.predict_class_mask(probabilities[rows]))
        return [
            LabelIssue(keys[row], float(scores[row]), answer)
            for row, answer in zip(rows.tolist(), predicted_answers, strict=True)
        ]

    def _predict_probabilities(self, features: TaskFeatures) -> np.ndarray:
        return self.ensemble.predict_probabilities(features.frozen, features.fine_tuned)

    def _create_predictions(self, probabilities: np.ndarray) -> list[Prediction[ClassIndices]]:
        if self.ensemble.is_multi_label:
            margins = np.abs(2 * probabilities - 1).min(axis=1)
        else:
            margins = compute_margin(probabilities)
        answers = map(decode_multi_hot, self.ensemble.predict_class_mask(probabilities))
        confidences = self.ensemble.compute_confidence(probabilities).tolist()
        # A memoryview yields Python floats and copies nothing, which matters with thousands of classes.
        rows = cast(list[Sequence[float]], [row.data for row in np.ascontiguousarray(probabilities)])
        return [Prediction(*fields) for fields in zip(answers, confidences, margins.tolist(), rows, strict=True)]
