"""The part of the model file format that describes a `FeaturePipeline`."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from backend.domain.encoders import EncoderSpec
from backend.features.pipeline import FeaturePipeline, FeatureTransform
from backend.storage.model_file import Tensors
from strategies.diffusion_map import DiffusionMap
from strategies.projections import Projection, SvdProjection
from strategies.relations import RelationKind, RelationProjection


class TransformRecord(BaseModel):
    """A transform. An SVD has the tensors `components` and `means.N`, and a diffusion map adds `nodes`, `coordinates`.

    A relation has `components` and `mean`, and an interaction also has an SVD for each field under `reductions.N`.
    """

    output_names: tuple[str, ...]
    projection: Literal["svd", "diffusion_map"] | RelationKind
    input_indices: tuple[int, ...] | None = None
    """The input of each output, or None for the primary input."""
    part_widths: tuple[tuple[int, ...], ...] = ()


class PipelineRecord(BaseModel):
    """A pipeline. The tensors of its transforms have the prefixes `features.frozen.N` and `features.fine_tuned`."""

    encoders: tuple[EncoderSpec, ...]
    transforms: tuple[TransformRecord, ...]
    fine_tuned_encoder: EncoderSpec | None
    fine_tuned_transform: TransformRecord | None


def serialize_pipeline(pipeline: FeaturePipeline, tensors: dict[str, np.ndarray]) -> PipelineRecord:
    """Return the record of `pipeline`, and add its arrays to `tensors`."""
    fine_tuned = pipeline.fine_tuned_transform
    return PipelineRecord(
        encoders=pipeline.encoders,
        transforms=tuple(
            _serialize_transform(transform, f"features.frozen.{index}", tensors)
            for index, transform in enumerate(pipeline.transforms)
        ),
        fine_tuned_encoder=pipeline.fine_tuned_encoder,
        fine_tuned_transform=_serialize_transform(fine_tuned, "features.fine_tuned", tensors) if fine_tuned else None,
    )


def deserialize_pipeline(record: PipelineRecord, tensors: Tensors) -> FeaturePipeline:
    fine_tuned = record.fine_tuned_transform
    return FeaturePipeline(
        encoders=record.encoders,
        transforms=tuple(
            _deserialize_transform(transform, f"features.frozen.{index}", tensors)
            for index, transform in enumerate(record.transforms)
        ),
        fine_tuned_encoder=record.fine_tuned_encoder,
        fine_tuned_transform=_deserialize_transform(fine_tuned, "features.fine_tuned", tensors) if fine_tuned else None,
    )


def _serialize_transform(transform: FeatureTransform, prefix: str, tensors: dict[str, np.ndarray]) -> TransformRecord:
    record = TransformRecord(
        output_names=transform.output_names, projection="svd", input_indices=transform.input_indices
    )
    match projection := transform.projection:
        case SvdProjection():
            _serialize_svd(projection, prefix, tensors)
        case DiffusionMap():
            _serialize_svd(projection.projection, prefix, tensors)
            tensors |= {f"{prefix}.nodes": projection.nodes, f"{prefix}.coordinates": projection.coordinates}
            record.projection = "diffusion_map"
        case RelationProjection():
            for index, reduction in enumerate(projection.reductions):
                _serialize_svd(reduction, f"{prefix}.reductions.{index}", tensors)
            tensors |= {f"{prefix}.mean": projection.mean, f"{prefix}.components": projection.components}
            record.projection, record.part_widths = projection.kind, projection.part_widths
    return record


def _deserialize_transform(record: TransformRecord, prefix: str, tensors: Tensors) -> FeatureTransform:
    part_count = len(record.output_names)
    projection: Projection
    match record.projection:
        case "svd":
            projection = _deserialize_svd(prefix, part_count, tensors)
        case "diffusion_map":
            svd = _deserialize_svd(prefix, part_count, tensors)
            projection = DiffusionMap(svd, tensors[f"{prefix}.nodes"], tensors[f"{prefix}.coordinates"])
        case kind:
            reductions = tuple(
                _deserialize_svd(f"{prefix}.reductions.{index}", len(widths), tensors)
                for index, widths in enumerate(record.part_widths)
                if kind == "interaction"
            )
            mean, components = tensors[f"{prefix}.mean"], tensors[f"{prefix}.components"]
            projection = RelationProjection(kind, record.part_widths, reductions, mean, components)
    return FeatureTransform(record.output_names, projection, record.input_indices or (0,) * part_count)


def _serialize_svd(projection: SvdProjection, prefix: str, tensors: dict[str, np.ndarray]) -> None:
    tensors[f"{prefix}.components"] = projection.components
    tensors |= {f"{prefix}.means.{index}": mean for index, mean in enumerate(projection.means)}


def _deserialize_svd(prefix: str, part_count: int, tensors: Tensors) -> SvdProjection:
    means = tuple(tensors[f"{prefix}.means.{index}"] for index in range(part_count))
    return SvdProjection(means, tensors[f"{prefix}.components"])
