from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from models.vision.backbone import Backbone
from models.vision.classifier import FineTunedImageModel
from models.vision.fine_tuning import fine_tune_image_model
from models.vision.preprocessing import InputShape
from models.vision.trainer import Trainer
from models.vision.training_config import METHODS, EpochSchedule, StepSchedule

DEFAULT_OPTIONS = {
    "model_type": "lenet",
    "encoder_name": "",
    "encoder_commit": None,
    "method": "fixmatch",
    "use_reference_settings": False,
    "seed": 0,
}


@pytest.fixture(autouse=True)
def training_limits(monkeypatch):
    """Limits each run to one epoch or to `step_count` steps, with small batches."""
    limits = SimpleNamespace(step_count=3)

    def create_trainer(network, data, config, generator):
        has_epochs = isinstance(config.schedule, EpochSchedule)
        schedule = EpochSchedule(1, 1) if has_epochs else replace(config.schedule, step_count=limits.step_count)
        return Trainer(network, data, replace(config, schedule=schedule).scale_batch_sizes(12), generator)

    monkeypatch.setattr("models.vision.fine_tuning.Trainer", create_trainer)
    return limits


def create_bar_images(count, seed=0):
    """Return images and classes: a horizontal bar for class 0 and a vertical bar for class 1."""
    rng, classes = np.random.default_rng(seed), np.arange(count) % 2
    images = rng.integers(0, 40, (count, 28, 28), dtype=np.uint8)
    for image, is_vertical, offset in zip(images, classes, rng.integers(8, 16, count), strict=True):
        (image.T if is_vertical else image)[offset : offset + 4] = 255
    return list(images), classes


def fit_model(images, classes, class_count=2, **options):
    return fine_tune_image_model(images, np.array(classes), class_count, **DEFAULT_OPTIONS | options)


@pytest.mark.parametrize("method", METHODS)
def test_lenet_learns_with_each_method(method, training_limits):
    training_limits.step_count = 40
    images, classes = create_bar_images(40)
    partial_classes = np.where(np.arange(40) < 24, classes, -1)
    model = fit_model(images, partial_classes, method=method, teacher_probabilities=np.eye(2)[classes])
    test_images, test_classes = create_bar_images(20, seed=1)
    assert (model.predict(test_images)[0].argmax(axis=1) == test_classes).mean() >= 0.9
    if method == "none":
        assert model.diagnostics == {"accepted_share": None, "class_entropy": None}
    else:
        assert model.diagnostics["accepted_share"] > 0.8
        assert model.diagnostics["class_entropy"] == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.parametrize("use_reference_settings", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("classes", "class_count"), [([0], 1), ([0, -1], 1), ([2, -1, -1], 4), ([0, 1], 2)])
def test_lenet_accepts_small_pools_and_unseen_classes(classes, class_count, method, use_reference_settings):
    images, _ = create_bar_images(len(classes))
    model = fit_model(
        images,
        classes,
        class_count,
        method=method,
        use_reference_settings=use_reference_settings,
        teacher_probabilities=np.full((len(classes), class_count), 1 / class_count),
    )
    probabilities, _ = model.predict(images)
    assert probabilities.shape == (len(classes), class_count)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("model_type", ["lenet", "backbone"])
def test_fine_tuning_is_reproducible_from_seed_and_from_file(model_type, image_encoder_name, tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in [(30, 40, 3), (9, 9), (90, 70, 3)] * 2]
    options = {"model_type": model_type, "encoder_name": image_encoder_name}
    model, repeated_model = (fit_model(images, [0, 1, -1, 1, -1, -1], **options) for _ in range(2))
    model.save(tmp_path / "model.safetensors")
    loaded_model = FineTunedImageModel.load(tmp_path / "model.safetensors")
    np.testing.assert_equal(repeated_model.predict(images), model.predict(images))
    np.testing.assert_equal(loaded_model.predict(images), model.predict(images))
    assert loaded_model.diagnostics == model.diagnostics
    assert loaded_model.predict([])[0].shape == (0, 2)


def test_lenet_treats_equal_channels_as_grayscale():
    images, classes = create_bar_images(4)
    rgb_images = [np.dstack([image] * 3) for image in images]
    model = fit_model(rgb_images, classes)
    assert model.input_shape == InputShape(1, 28, 28)
    np.testing.assert_equal(model.predict(rgb_images), fit_model(images, classes).predict(images))


def test_backbone_trains_only_top_blocks_on_cpu(image_encoder_name, force_cpu):
    images, classes = create_bar_images(12)
    images = [~image if is_inverted else image for image, is_inverted in zip(images, classes, strict=True)]
    model = fit_model(
        images,
        np.where(np.arange(12) < 6, classes, -1),
        model_type="backbone",
        encoder_name=image_encoder_name,
        teacher_probabilities=np.eye(2)[classes],
    )
    pretrained_blocks = Backbone.from_pretrained(image_encoder_name, None).get_blocks()
    block_pairs = zip(model.network.body.get_blocks(), pretrained_blocks, strict=True)
    is_unchanged = [torch.equal(trained.mlp.fc1.weight, initial.mlp.fc1.weight) for trained, initial in block_pairs]
    assert is_unchanged == [True, False, False]
    assert (model.predict(images)[0].argmax(axis=1) == classes).all()


def test_backbone_accepts_single_image(image_encoder_name):
    images, _ = create_bar_images(1)
    model = fit_model(images, [1], 3, model_type="backbone", encoder_name=image_encoder_name)
    assert model.predict(images)[0][0, 1] > 0.9


def test_fine_tuning_retries_with_smaller_batches_when_out_of_memory(monkeypatch):
    attempted_sizes = []

    def create_trainer(network, data, config, generator):
        attempted_sizes.append((config.labelled_batch_size, config.unlabelled_batch_size))
        if config.unlabelled_batch_size > 30:
            raise torch.OutOfMemoryError
        return Trainer(network, data, replace(config, schedule=StepSchedule(1, 0)), generator)

    monkeypatch.setattr("models.vision.fine_tuning.Trainer", create_trainer)
    fit_model(*create_bar_images(4))
    assert attempted_sizes == [(32, 96), (16, 48), (8, 24)]


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ([-1, -1], {}, "at least one labelled"),
        ([0, 2], {}, "class below 2"),
        ([0, 1], {"method": "hast"}, "method must be one of"),
        ([0, 1], {"teacher_probabilities": np.ones((2, 3))}, "teacher_probabilities"),
    ],
)
def test_fine_tune_image_model_rejects_invalid_arguments(classes, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(create_bar_images(2)[0], classes, **options)
