"""The upgrade of a model file from format 1 to format 2.

Format 1 is a tree of `{"part": class name, "fields": {...}}` objects, with `{"array": name}` for a tensor.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

HEADER_KEY = "labelloop.model.1"

# Release 0.2 appended this to the revision of an image encoder. Without it, the smaller sizes of release 0.1 apply.
FULL_SIZE_SUFFIX = "+224"
FULL_INPUT_SIZE = {"side": 224, "thumbnail_side": 224}
REDUCED_INPUT_SIZE = {"side": 196, "thumbnail_side": 56}

type Record = dict[str, Any]


def upgrade(header: Record, tensors: Mapping[str, np.ndarray]) -> tuple[Record, dict[str, np.ndarray]]:
    """Return the header and the tensors of format 2."""
    saved = _resolve_node(header, tensors)
    form, predictor = saved["form"], saved["predictor"]
    named_tensors = {"training_keys": predictor["trained_on"]}
    fine_tuned_transform = predictor["tuned_lens"]
    new_header = {
        "version": saved["version"],
        "input_fields": [upgrade_input_field(source) for source in form["sources"]],
        "features": {
            "encoders": [upgrade_encoder(encoder) for encoder in predictor["encoders"]],
            "transforms": [
                _upgrade_transform(lens, f"features.frozen.{index}", named_tensors)
                for index, lens in enumerate(predictor["lenses"])
            ],
            "fine_tuned_encoder": predictor["tuned"] and upgrade_encoder(predictor["tuned"]),
            "fine_tuned_transform": fine_tuned_transform
            and _upgrade_transform(fine_tuned_transform, "features.fine_tuned", named_tensors),
        },
        "tags": [
            _upgrade_tag(question, model, label_count, f"tags.{index}", named_tensors)
            for index, (question, model, label_count) in enumerate(
                zip(form["questions"], predictor["models"], predictor["labels"], strict=True)
            )
        ],
    }
    return new_header, named_tensors


def upgrade_encoder(encoder: Record) -> Record:
    """Return the fields of an `EncoderSpec`, in which the image size is explicit."""
    revision = encoder.get("revision", "")
    input_size = FULL_INPUT_SIZE if revision.endswith(FULL_SIZE_SUFFIX) else REDUCED_INPUT_SIZE
    return {
        "kind": encoder["kind"],
        "name": encoder["name"],
        "cache_name": encoder["name"] + revision,
        "input_size": input_size if encoder["kind"] == "image" else None,
        "run_id": encoder["run"],
    }


def upgrade_input_field(source: Record) -> Record:
    """Return the fields of an `InputField`."""
    return {"tag": source["tag"], "path": source["key"], "text_key": source["text_key"], "is_url": source["by_address"]}


def _resolve_node(node: Any, tensors: Mapping[str, np.ndarray]) -> Any:
    match node:
        case {"array": name}:
            return tensors[name]
        case {"part": part, "fields": fields}:
            return {"part": part} | {name: _resolve_node(field, tensors) for name, field in fields.items()}
        case list():
            return [_resolve_node(item, tensors) for item in node]
    return node


def _upgrade_transform(lens: Record, prefix: str, tensors: dict[str, np.ndarray]) -> Record:
    projection = lens["projection"]
    is_diffusion_map = projection["part"] == "Graph"
    if is_diffusion_map:
        tensors |= {f"{prefix}.nodes": projection["nodes"], f"{prefix}.coordinates": projection["places"]}
        projection = projection["plain"]
    tensors[f"{prefix}.components"] = projection["axes"]
    tensors |= {f"{prefix}.means.{index}": mean for index, mean in enumerate(projection["means"])}
    return {"output_names": lens["outputs"], "projection": "diffusion_map" if is_diffusion_map else "svd"}


def _upgrade_tag(
    question: Record, model: Record, label_count: int, prefix: str, tensors: dict[str, np.ndarray]
) -> Record:
    heads = {f"frozen.{index}": head for index, head in enumerate(model["frozen"])}
    if model["tuned"]:
        heads["fine_tuned"] = model["tuned"]
    for name, head in heads.items():
        tensors |= {f"{prefix}.{name}.weights": head["weights"], f"{prefix}.{name}.bias": head["bias"]}
    return {
        "annotation_type": "classification",
        "kind": question["kind"],
        "name": question["from_name"],
        "to_name": question["to_name"],
        "is_multi_label": question["multiple"],
        "values": question["values"],
        "class_names": question["names"],
        "label_count": label_count,
        "frozen_head_count": len(model["frozen"]),
        "has_fine_tuned_head": bool(model["tuned"]),
        "frozen_weight": model["frozen_share"],
        "fine_tuned_share": model["tuned_share"],
        "has_independent_classes": model["several"],
        "requires_class": model["at_least_one"],
    }
