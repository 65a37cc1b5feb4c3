"""Preparation of a pretrained backbone for fine-tuning."""

import copy

import torch
from torch.nn.functional import cross_entropy

from models.device import copy_for_inference, select_device, select_inference_precision
from models.quantization import quantize_linear_layers
from models.vision.backbone import Backbone
from models.vision.batch_sampling import sample_tempered_subset, select_confident_labels
from models.vision.classifier import ImageClassifier
from models.vision.preprocessing import InputShape, run_inference
from models.vision.trainer import TrainingData

# A design choice that limits the duration of a run on a CPU.
_CPU_TRAINABLE_BLOCK_COUNT = 2
# The settings of the linear probe, set during development.
_HEAD_L2_PENALTY = 1e-4
_HEAD_LEARNING_RATE = 0.1
_HEAD_STEP_COUNT = 200
# A class that is missing from the sample would start with a probability near 0.
_MIN_SAMPLES_PER_CLASS = 3


def copy_for_training(initial_network: ImageClassifier, device: torch.device) -> ImageClassifier:
    """Return a copy on `device`. On a CPU, a backbone trains only its top blocks, and the others are quantized."""
    network = copy.deepcopy(initial_network).to(device)
    if isinstance(network.body, Backbone) and device.type == "cpu":
        blocks = network.body.requires_grad_(False).get_blocks()
        if select_inference_precision(device) == "int8":
            for block in blocks[:-_CPU_TRAINABLE_BLOCK_COUNT]:
                quantize_linear_layers(block)
        for block in blocks[-_CPU_TRAINABLE_BLOCK_COUNT:]:
            block.requires_grad_(True)
    return network


def initialize_head(
    network: ImageClassifier, data: TrainingData, input_shape: InputShape, sample_size: int, generator: torch.Generator
) -> None:
    """Fit the head on the frozen embeddings of about `sample_size` images.

    A random head's gradients would distort the pretrained features (Kumar et al. 2022, arXiv 2202.10054).
    """
    pixels, classes = _sample_images(data, sample_size, generator)
    device = select_device()
    images = list(pixels.permute(0, 2, 3, 1).numpy())
    embeddings = run_inference(copy_for_inference(network.body, device), images, input_shape, device)
    mean = embeddings.mean(dim=0)
    scale = (embeddings - mean).norm(dim=1).mean().clamp(min=0.01 * float(mean.norm()) + 1e-6)
    features = (embeddings - mean) / scale
    weight = torch.zeros_like(network.head.weight, requires_grad=True)
    bias = torch.zeros_like(network.head.bias, requires_grad=True)
    optimiser = torch.optim.Adam([weight, bias], lr=_HEAD_LEARNING_RATE)
    for _ in range(_HEAD_STEP_COUNT):
        optimiser.zero_grad()
        loss = cross_entropy(features @ weight.T + bias, classes) + _HEAD_L2_PENALTY * weight.square().sum()
        torch.autograd.backward(loss)
        optimiser.step()
    network.head.load_state_dict({"weight": weight / scale, "bias": bias - weight @ mean / scale})


def _sample_images(
    data: TrainingData, sample_size: int, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return pixels and classes: labelled images, then the teacher's most confident ones up to `sample_size`."""
    max_labelled_count = max(sample_size, _MIN_SAMPLES_PER_CLASS * data.class_count)
    indices = sample_tempered_subset(data.classes, max_labelled_count, generator)
    pixels, classes = data.labelled_pixels[indices], data.classes[indices]
    if data.teacher_probabilities is None:
        return pixels, classes
    teacher_labels = select_confident_labels(data.teacher_probabilities)
    indices = sample_tempered_subset(teacher_labels, max(0, sample_size - len(classes)), generator)
    return torch.cat([pixels, data.unlabelled_pixels[indices]]), torch.cat([classes, teacher_labels[indices]])
