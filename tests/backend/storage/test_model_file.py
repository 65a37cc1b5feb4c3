"""Model format 2, written out in full. A change that fails these tests needs a new format and an upgrade."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from backend.annotation_types.project_model import ProjectModel
from backend.domain.errors import UserError

HEADER_KEY = "labelloop.model.2"
ENCODER = {
    "kind": "image",
    "name": "owner/encoder",
    "cache_name": "owner/encoder+224",
    "commit": "abc123",
    "input_size": {"side": 224, "thumbnail_side": 56},
    "run_id": None,
}
PRIMARY_INPUT = {"input_indices": [0], "part_widths": []}
HEADER = {
    "version": 4,
    "extra_fields": [],
    "conditions": [],
    "input_fields": [{"tag": "image", "path": "photo", "text_key": "text", "is_url": True}],
    "features": {
        "encoders": [ENCODER],
        "transforms": [{"output_names": ["owner/encoder+224"], "projection": "diffusion_map", **PRIMARY_INPUT}],
        "fine_tuned_encoder": ENCODER | {"run_id": "0a1b"},
        "fine_tuned_transform": {"output_names": ["run 0a1b"], "projection": "svd", **PRIMARY_INPUT},
    },
    "tags": [
        {
            "annotation_type": "classification",
            "kind": "choices",
            "name": "animal",
            "to_name": "photo",
            "is_multi_label": False,
            "values": [["c"], ["d"]],
            "class_names": ["cat", "dog"],
            "label_count": 12,
            "frozen_head_count": 1,
            "has_fine_tuned_head": True,
            "frozen_weight": 0.5,
            "fine_tuned_share": 0.25,
            "has_independent_classes": False,
            "requires_class": True,
        }
    ],
}
FLOAT_TENSOR_SHAPES = {
    "features.frozen.0.components": (3, 3),
    "features.frozen.0.means.0": (3,),
    "features.frozen.0.nodes": (20, 3),
    "features.frozen.0.coordinates": (20, 3),
    "features.fine_tuned.components": (3, 3),
    "features.fine_tuned.means.0": (3,),
    "tags.0.frozen.0.weights": (3, 2),
    "tags.0.frozen.0.bias": (2,),
    "tags.0.fine_tuned.weights": (3, 2),
    "tags.0.fine_tuned.bias": (2,),
}


@pytest.fixture
def tensors():
    generator = np.random.default_rng(0)
    float_tensors = {name: generator.random(shape, np.float32) for name, shape in FLOAT_TENSOR_SHAPES.items()}
    return float_tensors | {"training_keys": np.array([1, 2**62 + 1])}


def test_project_model_reads_and_writes_exactly_format_2(tmp_path, tensors):
    save_file(tensors, tmp_path / "original", {HEADER_KEY: json.dumps(HEADER)})
    ProjectModel.load(tmp_path / "original").save(tmp_path / "saved")
    with safe_open(tmp_path / "saved", "numpy") as file:
        assert {key: json.loads(value) for key, value in file.metadata().items()} == {HEADER_KEY: HEADER}
        assert set(file.keys()) == tensors.keys()
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(file.get_tensor(name), tensor, name, strict=True)


@pytest.mark.parametrize("project_name", ["text", "two_fields", "images"])
def test_project_model_predicts_the_same_after_a_round_trip(released_files, tmp_path, project_name):
    original = ProjectModel.load(released_files / "624f77c" / "projects" / project_name / "model" / "model.safetensors")
    original.save(tmp_path / "saved")
    loaded = ProjectModel.load(tmp_path / "saved")
    dimension_counts = {}
    for transform in filter(None, [*original.pipeline.transforms, original.pipeline.fine_tuned_transform]):
        svd = getattr(transform.projection, "projection", transform.projection)
        dimension_counts |= {name: mean.size for name, mean in zip(transform.output_names, svd.means, strict=True)}

    def get_embeddings(output_name, keys, input_index):
        return np.random.default_rng(0).standard_normal((len(keys), dimension_counts[output_name]), np.float32)

    assert loaded.predict(get_embeddings, range(5)) == original.predict(get_embeddings, range(5))
    for name in ("input_fields", "tags", "training_keys", "version"):
        assert getattr(loaded, name) == getattr(original, name)


@pytest.mark.parametrize(
    "metadata",
    [
        None,
        {"labelloop.model.3": json.dumps(HEADER)},
        {HEADER_KEY: "{"},
        {HEADER_KEY: json.dumps(HEADER | {"tags": HEADER["tags"] * 2})},
        {"labelloop.model.1": "[]"},
        {"labelloop.model.1": json.dumps({"part": "Saved", "fields": 1})},
    ],
    ids=["no-header", "newer-format", "invalid-json", "missing-tensor", "format-1-list", "format-1-invalid-node"],
)
def test_project_model_load_rejects_an_unreadable_file(tmp_path, tensors, metadata):
    save_file(tensors, tmp_path / "model", metadata)
    with pytest.raises(UserError, match="missing or corrupt"):
        ProjectModel.load(tmp_path / "model")
