"""The metadata keys and tensor names of weight files. Users have such files, so these literals must not change."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from models.text.fine_tuning import FineTunedTextModel
from models.text.trainable_encoder import TrainableEncoder
from models.vision.backbone import Backbone
from models.vision.classifier import FineTunedImageModel, ImageClassifier
from models.vision.lenet import LeNet
from models.vision.preprocessing import InputShape

IMAGE_METADATA_KEY = "labelloop.image_model.v1"
BERT_LAYER_MODULES = [
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
]


def read_header(path):
    with safe_open(path, "pt") as file:
        return file.metadata(), set(file.keys())


def get_parameter_names(module_names):
    return {f"{module_name}.{parameter}" for module_name in module_names for parameter in ("weight", "bias")}


@pytest.mark.parametrize(("trainable_layer_count", "saved_layer_count", "layers_value"), [(3, 3, "3"), (None, 4, "")])
def test_text_model_save_writes_released_format(
    trainable_layer_count, saved_layer_count, layers_value, base_encoder, tmp_path
):
    FineTunedTextModel(TrainableEncoder(base_encoder, trainable_layer_count), 32).save(tmp_path / "weights")
    metadata, tensor_names = read_header(tmp_path / "weights")
    layers = [f"encoder.layer.{index}.{name}" for index in range(saved_layer_count) for name in BERT_LAYER_MODULES]
    expected_names = get_parameter_names([*layers, "pooler.dense"])
    if trainable_layer_count is None:
        expected_names |= get_parameter_names(["embeddings.LayerNorm"])
        expected_names |= {f"embeddings.{name}_embeddings.weight" for name in ("word", "position", "token_type")}
    assert metadata == {"layers": layers_value, "max_tokens": "32"}
    assert tensor_names == {f"0.model.{name}" for name in expected_names}


def test_lenet_save_writes_released_format(tmp_path):
    input_shape, diagnostics = InputShape(1, 28, 30), {"accepted_share": 0.5, "class_entropy": None}
    network = ImageClassifier(LeNet(input_shape, [0.5], [0.25]), 3)
    FineTunedImageModel(network, input_shape, diagnostics).save(tmp_path / "weights")
    metadata, tensor_names = read_header(tmp_path / "weights")
    assert list(metadata) == [IMAGE_METADATA_KEY]
    assert json.loads(metadata[IMAGE_METADATA_KEY]) == {
        "model": "lenet",
        "arguments": {"mean": [0.5], "std": [0.25], "filters": [6, 16]},
        "frame": [1, 28, 30],
        "n_classes": 3,
        "diagnostics": diagnostics,
    }
    parameter_names = get_parameter_names(["body.first", "body.second", "body.dense.1", "body.dense.3", "head"])
    assert tensor_names == {"body.normalise.mean", "body.normalise.std", *parameter_names}


def test_backbone_save_writes_released_format(image_encoder_name, tmp_path):
    backbone = Backbone.from_pretrained(image_encoder_name, None)
    FineTunedImageModel(ImageClassifier(backbone, 2), InputShape(3, 28, 28), {}).save(tmp_path / "weights")
    metadata, tensor_names = read_header(tmp_path / "weights")
    description = json.loads(metadata[IMAGE_METADATA_KEY])
    assert description["model"] == "backbone"
    assert set(description["arguments"]) == {"config", "mean", "std"}
    model_names = {f"body.model.{name}" for name in backbone.model.state_dict()}
    assert tensor_names == {"body.normalise.mean", "body.normalise.std", "head.weight", "head.bias", *model_names}


def test_image_model_load_rejects_other_safetensors_file(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="not an image model"):
        FineTunedImageModel.load(tmp_path / "other.safetensors")
