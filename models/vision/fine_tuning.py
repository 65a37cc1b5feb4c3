"""The entry point of image fine-tuning: from a partly labelled pool to a trained classifier."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from models.device import retry_with_smaller_batch, select_device
from models.vision import training_config
from models.vision.backbone import Backbone
from models.vision.backbone_initialization import copy_for_training, initialize_head
from models.vision.classifier import FineTunedImageModel, ImageClassifier
from models.vision.lenet import REFERENCE_MEAN, REFERENCE_STD, LeNet
from models.vision.losses import REJECTED, FixedThreshold
from models.vision.preprocessing import InputShape, compute_median_size, compute_scaled_size, is_grayscale
from models.vision.trainer import Trainer, TrainingData

type ImageModelType = Literal["lenet", "backbone"]

# LeNet's input side lies between those of MNIST and CIFAR.
_LENET_SIDE_RANGE = (28, 32)
# These were set during development.
_DEFAULT_FILTER_COUNTS = (8, 32)
_NORMALIZATION_SAMPLE_SIZE = 1000
_MIN_PIXEL_STD = 0.01
# Limits on memory and run time, both of which are proportional to the number of pixels.
_MAX_UNLABELLED_PIXELS = 200_000_000
_CPU_SAMPLE_PIXELS = 3_300_000
_ACCELERATOR_SAMPLE_PIXELS = 100_000_000


def fine_tune_image_model(
    images: Sequence[np.ndarray],
    classes: np.ndarray,
    class_count: int,
    *,
    model_type: ImageModelType,
    encoder_name: str,
    encoder_commit: str | None,
    method: str,
    use_reference_settings: bool,
    seed: int,
    teacher_probabilities: np.ndarray | None = None,
) -> FineTunedImageModel:
    """Train LeNet, or fine-tune the pretrained `encoder_name`, by one of `training_config.METHODS`.

    `images` are uint8 (H, W) or (H, W, 3), and `classes` (N,) is -1 for an unlabelled image.
    `teacher_probabilities` (N, class_count) come from another model, whose most confident labels are the initial
    pseudo-labels. The reference settings and the method "none" ignore them.
    `use_reference_settings` selects the settings of Gilhuber et al. 2023 (arXiv 2308.08224). That paper trains no
    backbone, so a backbone uses its thresholds and augmentations with the default optimiser and schedule.
    """
    _validate_arguments(len(images), classes, class_count, model_type, method, teacher_probabilities)
    device, rng = select_device(), np.random.default_rng(seed)
    torch.manual_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    body: LeNet | Backbone
    if model_type == "lenet":
        body, input_shape = _create_lenet(images, use_reference_settings, rng)
    else:
        body = Backbone.from_pretrained(encoder_name, encoder_commit)
        input_shape = body.compute_input_shape(*compute_median_size(images))

    labelled_indices = np.flatnonzero(classes >= 0)
    max_unlabelled_count = 0 if method == "none" else _MAX_UNLABELLED_PIXELS // input_shape.area
    unlabelled_indices = rng.permutation(np.flatnonzero(classes < 0))[:max_unlabelled_count]
    unlabelled_images = [images[index] for index in unlabelled_indices.tolist()]
    if not unlabelled_images:
        method = "none"
    unlabelled_probabilities = None
    if teacher_probabilities is not None and not use_reference_settings and method != "none":
        unlabelled_probabilities = torch.tensor(teacher_probabilities[unlabelled_indices], dtype=torch.float32)
    data = TrainingData(
        input_shape.stack_images([images[index] for index in labelled_indices.tolist()]),
        torch.tensor(classes[labelled_indices], dtype=torch.long),
        input_shape.stack_images(unlabelled_images),
        class_count,
        unlabelled_probabilities,
    )

    if use_reference_settings:
        objective = training_config.create_reference_objective(method)
    else:
        objective = training_config.create_default_objective(method)
    network = ImageClassifier(body, class_count)
    diagnostic_images = unlabelled_images
    if isinstance(body, Backbone):
        config = training_config.create_backbone_config(objective, input_shape, len(images), device)
        sample_size = (_CPU_SAMPLE_PIXELS if device.type == "cpu" else _ACCELERATOR_SAMPLE_PIXELS) // input_shape.area
        initialize_head(network, data, input_shape, sample_size, generator)
        diagnostic_images = unlabelled_images[:sample_size]
    elif use_reference_settings:
        config = training_config.create_reference_config(objective)
    else:
        config = training_config.create_lenet_config(objective, input_shape, len(images))

    def train_copy(unlabelled_batch_size: int) -> tuple[dict[str, Tensor], FixedThreshold]:
        network_copy = copy_for_training(network, device)
        trainer = Trainer(network_copy, data, config.scale_batch_sizes(unlabelled_batch_size), generator)
        trainer.fit()
        return network_copy.state_dict(), trainer.threshold

    weights, threshold = retry_with_smaller_batch(train_copy, config.unlabelled_batch_size)
    # Quantized layers are frozen, and absent from `weights`.
    network.load_state_dict(weights, strict=False)
    model = FineTunedImageModel(network, input_shape, {})
    probabilities, _ = model.predict(diagnostic_images)
    model.diagnostics = compute_diagnostics(threshold.select_pseudo_labels(torch.from_numpy(probabilities)))
    return model


def compute_diagnostics(pseudo_labels: Tensor) -> dict[str, float | None]:
    """Return the accepted fraction of the (N,) `pseudo_labels`, and the entropy in nats of the accepted classes."""
    accepted_labels = pseudo_labels[pseudo_labels != REJECTED]
    entropy = torch.special.entr(accepted_labels.bincount() / len(accepted_labels)).sum()
    return {
        "accepted_share": len(accepted_labels) / len(pseudo_labels) if len(pseudo_labels) else None,
        "class_entropy": float(entropy) if len(accepted_labels) else None,
    }


def _validate_arguments(
    image_count: int,
    classes: np.ndarray,
    class_count: int,
    model_type: str,
    method: str,
    teacher_probabilities: np.ndarray | None,
) -> None:
    if model_type not in ("lenet", "backbone"):
        raise ValueError(f"model_type must be lenet or backbone; got {model_type!r}.")
    if method not in training_config.METHODS:
        raise ValueError(f"method must be one of {', '.join(training_config.METHODS)} for images; got {method!r}.")
    if classes.shape != (image_count,) or (classes >= class_count).any():
        raise ValueError(f"classes must hold a class below {class_count}, or -1, for each of {image_count} images.")
    if not (classes >= 0).any():
        raise ValueError("Training requires at least one labelled image.")
    expected_shape = (image_count, class_count)
    if teacher_probabilities is not None and (
        teacher_probabilities.shape != expected_shape or not np.isfinite(teacher_probabilities).all()
    ):
        raise ValueError(f"teacher_probabilities must be finite and of shape {expected_shape}.")


def _create_lenet(
    images: Sequence[np.ndarray], use_reference_settings: bool, rng: np.random.Generator
) -> tuple[LeNet, InputShape]:
    height, width = compute_median_size(images)
    side = float(np.clip(np.sqrt(height * width), *_LENET_SIDE_RANGE))
    input_shape = InputShape(1 if all(map(is_grayscale, images)) else 3, *compute_scaled_size(height, width, side))
    if use_reference_settings:
        return LeNet(input_shape, REFERENCE_MEAN, REFERENCE_STD), input_shape
    sample_indices = rng.permutation(len(images))[:_NORMALIZATION_SAMPLE_SIZE]
    sample_pixels = input_shape.stack_images([images[index] for index in sample_indices.tolist()]) / 255
    std, mean = torch.std_mean(sample_pixels, dim=(0, 2, 3))
    lenet = LeNet(input_shape, mean.tolist(), std.clamp(min=_MIN_PIXEL_STD).tolist(), _DEFAULT_FILTER_COUNTS)
    return lenet, input_shape
