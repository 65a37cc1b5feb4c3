"""The model of a whole project, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from backend.annotation_types.interfaces import AnyModel
from backend.annotation_types.registry import ANNOTATION_TYPES, TagRecord
from backend.domain.answers import TaskPrediction
from backend.domain.conditions import TagCondition, find_hidden_tags
from backend.domain.control_tag import AnyControlTag
from backend.domain.fields import InputField, ModelInput
from backend.domain.keys import TaskKey
from backend.domain.label_config import LabelConfig, list_inputs
from backend.features.pipeline import FeaturePipeline, GetEmbeddings
from backend.features.pipeline_serialization import PipelineRecord, deserialize_pipeline, serialize_pipeline
from backend.storage.model_file import Tensors, read_model_file, write_model_file


class ModelHeader(BaseModel):
    """The header of model format 2. The tensor `training_keys` goes with it, and tag N's have the prefix `tags.N`."""

    version: int | None
    input_fields: tuple[InputField, ...]
    features: PipelineRecord
    tags: tuple[TagRecord, ...]
    extra_fields: tuple[InputField, ...] = ()
    conditions: tuple[TagCondition, ...] = ()


@dataclass(frozen=True)
class ProjectModel:
    """Everything that is needed to predict a task's answers from its embeddings."""

    input_fields: tuple[InputField, ...]
    tags: tuple[AnyControlTag, ...]
    models: tuple[AnyModel, ...]
    """One for each of `tags`."""
    pipeline: FeaturePipeline
    training_keys: frozenset[TaskKey]
    """The tasks whose labels any part of it was trained on."""
    version: int | None = None
    extra_fields: tuple[InputField, ...] = ()
    conditions: tuple[TagCondition, ...] = ()

    @property
    def inputs(self) -> tuple[ModelInput, ...]:
        return list_inputs(self.input_fields, self.extra_fields)

    @property
    def used_inputs(self) -> tuple[ModelInput, ...]:
        """`inputs` up to the last one that has features. A field that holds only identifiers has none."""
        return self.inputs[: 1 + max(max(transform.input_indices) for transform in self.pipeline.transforms)]

    @property
    def label_count(self) -> int:
        """The number of training labels of the tag that has most."""
        return max(model.label_count for model in self.models)

    def fits_config(self, config: LabelConfig) -> bool:
        """Return whether the model answers the tags of `config`, and reads its inputs or only the first of them."""
        has_same_tags = (self.tags, self.conditions) == (config.control_tags, config.conditions)
        return has_same_tags and self.inputs == config.inputs[: len(self.inputs)]

    def predict(self, get_embeddings: GetEmbeddings, keys: Sequence[TaskKey]) -> dict[TaskKey, TaskPrediction]:
        """Return the predictions for `keys`, which the frozen encoders must have embedded.

        A follow-up question has one only where the predicted answers would display it.
        """
        if not keys:
            return {}
        features = self.pipeline.compute_features(get_embeddings, keys)
        predictions_by_tag = [model.predict_answers(features) for model in self.models]
        predictions = zip(*predictions_by_tag, strict=True)
        return dict(
            zip(keys, map(self._omit_hidden_tags, predictions) if self.conditions else predictions, strict=True)
        )

    def _omit_hidden_tags(self, prediction: TaskPrediction) -> TaskPrediction:
        hidden_indices = find_hidden_tags(self.tags, self.conditions, [each and each.answer for each in prediction])
        return tuple(None if index in hidden_indices else each for index, each in enumerate(prediction))

    def save(self, path: Path) -> None:
        tensors = {"training_keys": np.array(sorted(self.training_keys), np.int64)}
        tag_records = tuple(
            ANNOTATION_TYPES[tag.annotation_type].serialize_model(tag, model, f"tags.{index}", tensors)
            for index, (tag, model) in enumerate(zip(self.tags, self.models, strict=True))
        )
        features = serialize_pipeline(self.pipeline, tensors)
        header = ModelHeader(
            version=self.version,
            input_fields=self.input_fields,
            features=features,
            tags=tag_records,
            extra_fields=self.extra_fields,
            conditions=self.conditions,
        )
        write_model_file(path, header, tensors)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a model file of any released format. Raises `UserError` if it is missing or corrupt."""
        return read_model_file(path, ModelHeader, cls._deserialize)

    @classmethod
    def _deserialize(cls, header: ModelHeader, tensors: Tensors) -> Self:
        pairs = [
            ANNOTATION_TYPES[record.annotation_type].deserialize_model(record, f"tags.{index}", tensors)
            for index, record in enumerate(header.tags)
        ]
        return cls(
            input_fields=header.input_fields,
            tags=tuple(tag for tag, _ in pairs),
            models=tuple(model for _, model in pairs),
            pipeline=deserialize_pipeline(header.features, tensors),
            training_keys=frozenset(tensors["training_keys"].tolist()),
            version=header.version,
            extra_fields=header.extra_fields,
            conditions=header.conditions,
        )
