"""Each precision, forced on the CPU, since the hardware that runs the tests would select only one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from models.device import copy_for_inference, create_autocast_context
from models.quantization import Int8Linear
from models.text import classifiers, fixed_step_training
from models.text.encoder import TextEncoder
from models.text.fine_tuning import fine_tune_reference_model, fine_tune_text_model
from models.vision import training_config
from models.vision.encoder import ImageEncoder
from models.vision.fine_tuning import fine_tune_image_model
from strategies.classification.targets import ClassTargets, create_targets
from strategies.self_training.selectors import Ust

CPU = torch.device("cpu")
each_inference_precision = pytest.mark.parametrize("inference", ["float32", "float16", "int8"])
each_training_precision = pytest.mark.parametrize("training", ["float32", "bfloat16"])
# Two texts exceed `SAMPLED_TOKENS_PER_TEXT`, and two do not.
MIXED_LENGTH_TEXTS = ["cat dog " * 40, "red blue " * 35, "horse goat", "pink grey brown"]


def compute_min_similarity(actual, expected):
    return torch.cosine_similarity(torch.as_tensor(actual), torch.as_tensor(expected)).min()


def create_images(count):
    """Return dark images at even indices and bright images at odd indices."""
    rng = np.random.default_rng(0)
    return [rng.integers(60, size=(40, 40, 3), dtype=np.uint8) + np.uint8(190 * (index % 2)) for index in range(count)]


@each_training_precision
def test_create_autocast_context_uses_forced_precision(training, force_precision):
    force_precision(training, "float32")
    with create_autocast_context(CPU):
        assert torch.nn.Linear(2, 2)(torch.ones(1, 2)).dtype == getattr(torch, training)


@each_inference_precision
def test_copy_for_inference_uses_forced_precision(inference, force_precision):
    force_precision("float32", inference)
    (layer,) = copy_for_inference(torch.nn.Sequential(torch.nn.Linear(2, 2)), CPU)
    assert isinstance(layer, Int8Linear) == (inference == "int8")
    assert (layer.weight.dtype == torch.float16) == (inference == "float16")


@each_inference_precision
def test_text_encoder_matches_float32(inference, force_precision, long_text_encoder_directory):
    force_precision("float32", inference)
    encoder = TextEncoder(str(long_text_encoder_directory), None)
    sentence_embeddings, intermediate_embeddings = encoder.embed(MIXED_LENGTH_TEXTS)
    assert sentence_embeddings.dtype == intermediate_embeddings.dtype == np.float32
    assert compute_min_similarity(sentence_embeddings, encoder.model.encode(MIXED_LENGTH_TEXTS)) > 0.999


@each_training_precision
@each_inference_precision
@pytest.mark.parametrize("model_type", ["setfit", "bert"])
@pytest.mark.parametrize("class_mask", [[[1, 0], [0, 1]] * 2, [[1, 0], [0, 1], [1, 1], [0, 1]]], ids=["one", "multi"])
def test_fine_tune_text_model_trains_on_long_texts(
    training, inference, model_type, class_mask, force_precision, long_text_encoder_directory, monkeypatch
):
    force_precision(training, inference)
    monkeypatch.setattr(fixed_step_training, "MAX_CPU_STEP_COUNT", 2)
    encoder = TextEncoder(str(long_text_encoder_directory), None)
    targets = create_targets(np.arange(4), np.array(class_mask, bool))
    model = fine_tune_text_model(encoder, MIXED_LENGTH_TEXTS, targets, None, model_type, seed=0)
    assert model.encoder.has_frozen_layers and model.max_token_count > fixed_step_training.SAMPLED_TOKENS_PER_TEXT
    embeddings = model.embed(MIXED_LENGTH_TEXTS)
    model.encoder.reset_weights()
    assert embeddings.dtype == np.float32
    assert 0.9 < compute_min_similarity(embeddings, model.embed(MIXED_LENGTH_TEXTS)) < 0.9999


@each_training_precision
@each_inference_precision
@pytest.mark.parametrize("model_type", ["setfit", "bert"])
def test_fine_tune_reference_model_returns_probabilities(
    training, inference, model_type, force_precision, long_text_encoder_directory, monkeypatch
):
    force_precision(training, inference)
    monkeypatch.setattr(classifiers, "MAX_EPOCH_COUNT", 1)
    encoder = TextEncoder(str(long_text_encoder_directory), None)
    targets = ClassTargets(np.arange(2), np.arange(2), 2)
    model = fine_tune_reference_model(encoder, MIXED_LENGTH_TEXTS, targets, Ust(pass_count=2), model_type, seed=0)
    assert model.predict(MIXED_LENGTH_TEXTS)[0].sum(axis=1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("inference", ["float16", "int8"])
@pytest.mark.parametrize("architecture", ["dinov2", "vit", "resnet"])
def test_image_encoder_matches_float32(inference, architecture, force_precision, image_encoder_directories):
    def embed_images(precision):
        force_precision("float32", precision)
        return ImageEncoder(str(image_encoder_directories[architecture]), None).embed(create_images(2), 64, 64)

    assert compute_min_similarity(embed_images(inference), embed_images("float32")) > 0.999


@each_training_precision
@each_inference_precision
@pytest.mark.parametrize("architecture", ["dinov2", "resnet"])
def test_fine_tune_image_model_trains_backbone(
    training, inference, architecture, force_precision, image_encoder_directories, monkeypatch
):
    force_precision(training, inference)
    create_config = training_config.create_backbone_config
    # The teacher supplies the pseudo-labels of the first step, and the network those of the second.
    schedule = training_config.StepSchedule(2, teacher_fraction=0.5)
    monkeypatch.setattr(
        training_config,
        "create_backbone_config",
        lambda *arguments: replace(create_config(*arguments), schedule=schedule).scale_batch_sizes(2),
    )
    images = create_images(4)
    model = fine_tune_image_model(
        images,
        np.array([0, 1, -1, -1]),
        2,
        model_type="backbone",
        encoder_name=str(image_encoder_directories[architecture]),
        encoder_commit=None,
        method="fixmatch",
        use_reference_settings=False,
        seed=0,
        teacher_probabilities=np.eye(2)[[0, 1, 0, 1]],
    )
    probabilities, embeddings = model.predict(images)
    assert probabilities.argmax(axis=1).tolist() == [0, 1, 0, 1]
    assert embeddings.dtype == np.float32
