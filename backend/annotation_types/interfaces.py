"""The interfaces that an annotation type implements, in addition to `backend.domain.control_tag.ControlTag`."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from xml.etree.ElementTree import Element

import numpy as np
from pydantic import BaseModel

from backend.domain.answers import Prediction
from backend.domain.contents import Content, LoadContents, Modality
from backend.domain.control_tag import ControlTag
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import TaskKey
from backend.domain.options import Options
from backend.domain.project import FineTuningRun
from backend.features.pipeline import TaskFeatures
from backend.features.round_features import FeatureSpec, RoundFeatures
from backend.jobs.executor import JobExecutor
from backend.jobs.messages import FineTuningRequest
from backend.storage.model_file import Tensors


@dataclass(frozen=True)
class LabelIssue[AnswerT: Hashable]:
    """A label that a model disagrees with, although it was not trained on it."""

    key: TaskKey
    score: float
    """From 0 to 1. A higher score means that the label is more probably wrong."""
    predicted: AnswerT


class Model[AnswerT: Hashable](Protocol):
    """The immutable model of one control tag."""

    @property
    def label_count(self) -> int:
        """The number of labels that it was trained on."""

    @property
    def fine_tuned_share(self) -> float:
        """The weight of the fine-tuned features, as a fraction of the total. It is 0 if they are not used."""

    def predict_answers(self, features: TaskFeatures) -> list[Prediction[AnswerT] | None]:
        """Return a prediction for each of `features.keys`, or None where the model cannot make one."""

    def predict_out_of_fold(self, keys: Collection[TaskKey]) -> dict[TaskKey, Prediction[AnswerT]]:
        """Return the cross-validation prediction for those of `keys` that have one. A model from a file has none."""

    def find_label_issues(
        self, labels: Mapping[TaskKey, AnswerT], holdout_features: TaskFeatures | None, limit: int
    ) -> list[LabelIssue[AnswerT]]:
        """Return up to `limit` issues among the training labels and the labels of `holdout_features.keys`."""


@dataclass(frozen=True)
class RoundResult[AnswerT: Hashable]:
    """The inputs and the outputs of one learner's round."""

    features: RoundFeatures
    labels: Mapping[TaskKey, AnswerT]
    model: Model[AnswerT]
    ranking: list[TaskKey]
    """Candidates, the most useful to label first."""


@dataclass(frozen=True)
class TrainingJob:
    """A fine-tuning request, with the keys that are needed to use its result."""

    request: FineTuningRequest
    content_keys: list[TaskKey]
    """The task of each row of the result's embeddings."""
    training_keys: tuple[TaskKey, ...]
    """The tasks whose labels the request contains."""


class Learner[AnswerT: Hashable](Protocol):
    """The stateless learning algorithm of one control tag."""

    def get_feature_spec(self) -> FeatureSpec:
        """Return what the learner needs of the features."""

    def run_round(
        self, features: RoundFeatures, labels: Mapping[TaskKey, AnswerT], query_size: int, seed: int
    ) -> RoundResult[AnswerT]:
        """Fit a model to `labels` and rank `query_size` candidates. Equal arguments give an equal result."""

    def can_fine_tune(self, previous_round: RoundResult[AnswerT]) -> bool:
        """Return whether the labels of `previous_round` suffice for fine-tuning."""

    def create_training_job(
        self, previous_round: RoundResult[AnswerT], encoder: EncoderSpec, load_contents: LoadContents, seed: int
    ) -> TrainingJob:
        """Return the job that fine-tunes `encoder` on the labels and the candidates of `previous_round`."""


@dataclass(frozen=True)
class StandaloneModel[AnswerT: Hashable]:
    """A fine-tuned model in the format of another library."""

    archive: bytes
    """A tar archive of its files."""
    evaluation_answers: list[AnswerT]


class AnnotationType[AnswerT: Hashable, TagT: ControlTag[Any], ModelT: Model[Any], RecordT: BaseModel](Protocol):
    """The entry points of an annotation type's package."""

    def parse_tag(self, element: Element) -> TagT | None:
        """Return the tag that `element` defines, or None if it is of another type. May raise `UnsupportedTagError`."""

    def create_learner(self, tag: TagT, modality: Modality, options: Options) -> Learner[AnswerT]: ...

    def serialize_model(self, tag: TagT, model: ModelT, prefix: str, tensors: dict[str, np.ndarray]) -> RecordT:
        """Return the record of a tag and its model, and add the model's arrays to `tensors` under `prefix`."""

    def deserialize_model(self, record: RecordT, prefix: str, tensors: Tensors) -> tuple[TagT, ModelT]: ...

    def export_fine_tuned_model(
        self,
        tag: TagT,
        run: FineTuningRun,
        weights: bytes,
        examples: Sequence[tuple[Content, AnswerT]],
        evaluation_contents: Sequence[Content],
        executor: JobExecutor,
    ) -> StandaloneModel[AnswerT]:
        """Return the model of `run` with a head that is fitted to `examples`, and its answers for the evaluation."""


type AnyAnnotationType = AnnotationType[Any, Any, Any, Any]
type AnyLearner = Learner[Any]
type AnyModel = Model[Any]
type AnyRoundResult = RoundResult[Any]
