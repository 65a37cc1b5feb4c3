"""The part of the model file format that describes a classification tag and its model."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from backend.annotation_types.classification.control_tag import ClassificationTag, TagKind, ValuePath
from backend.annotation_types.classification.model import ClassificationModel
from backend.storage.model_file import Tensors
from strategies.classification.ensemble import Ensemble
from strategies.classification.linear_heads import LinearHead


class ClassificationRecord(BaseModel):
    """A tag and its ensemble. The heads `frozen.N` and `fine_tuned` each have the tensors `weights` and `bias`."""

    annotation_type: Literal["classification"] = "classification"
    kind: TagKind
    name: str
    to_name: str
    is_multi_label: bool
    values: tuple[ValuePath, ...]
    class_names: tuple[str, ...]
    label_count: int
    frozen_head_count: int
    has_fine_tuned_head: bool
    frozen_weight: float
    fine_tuned_share: float
    has_independent_classes: bool
    """Whether the probabilities are sigmoids. They are a softmax while every label has exactly one class."""
    requires_class: bool


def serialize_model(
    tag: ClassificationTag, model: ClassificationModel, prefix: str, tensors: dict[str, np.ndarray]
) -> ClassificationRecord:
    """Return the record of `tag` and `model`, and add the heads to `tensors` under `prefix`."""
    ensemble = model.ensemble
    heads = {f"frozen.{index}": head for index, head in enumerate(ensemble.frozen_heads)}
    if ensemble.fine_tuned_head:
        heads["fine_tuned"] = ensemble.fine_tuned_head
    for name, head in heads.items():
        tensors |= {f"{prefix}.{name}.weights": head.weights, f"{prefix}.{name}.bias": head.bias}
    return ClassificationRecord(
        kind=tag.kind,
        name=tag.name,
        to_name=tag.to_name,
        is_multi_label=tag.is_multi_label,
        values=tag.values,
        class_names=tag.class_names,
        label_count=model.label_count,
        frozen_head_count=len(ensemble.frozen_heads),
        has_fine_tuned_head=ensemble.fine_tuned_head is not None,
        frozen_weight=ensemble.frozen_weight,
        fine_tuned_share=ensemble.fine_tuned_share,
        has_independent_classes=ensemble.is_multi_label,
        requires_class=ensemble.requires_class,
    )


def deserialize_model(
    record: ClassificationRecord, prefix: str, tensors: Tensors
) -> tuple[ClassificationTag, ClassificationModel]:
    def load_head(name: str) -> LinearHead:
        return LinearHead(tensors[f"{prefix}.{name}.weights"], tensors[f"{prefix}.{name}.bias"])

    tag = ClassificationTag(
        record.kind, record.name, record.to_name, record.is_multi_label, record.values, record.class_names
    )
    ensemble = Ensemble(
        frozen_heads=tuple(load_head(f"frozen.{index}") for index in range(record.frozen_head_count)),
        fine_tuned_head=load_head("fine_tuned") if record.has_fine_tuned_head else None,
        frozen_weight=record.frozen_weight,
        fine_tuned_share=record.fine_tuned_share,
        is_multi_label=record.has_independent_classes,
        requires_class=record.requires_class,
    )
    return tag, ClassificationModel(ensemble, record.label_count)
