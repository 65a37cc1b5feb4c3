"""The speed of FixMatch with the reference settings: labelloop's trainer against a PIL and DataLoader pipeline.

    python -magnitude benchmarks.fixmatch_speed POOL.npz

Both train on the same images with one thread, alternately, and are timed in process CPU time. The threshold
is 0, so that every image is is_accepted. That is the worst case for labelloop, which skips rejected images.
"""

import argparse
import json
import math
import random
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from models.vision.classifier import ImageClassifier
from models.vision.lenet import REFERENCE_MEAN, REFERENCE_STD, LeNet
from models.vision.preprocessing import InputShape
from models.vision.trainer import Trainer, TrainingData
from models.vision.training_config import EpochSchedule, create_reference_config, create_reference_objective

# Design choices: the speedup that the project requires, and the number of labelled images.
MIN_SPEEDUP = 3.0
LABEL_COUNT = 250
CONFIG = replace(
    create_reference_config(replace(create_reference_objective("fixmatch"), confidence_threshold=0)),
    schedule=EpochSchedule(1, 1),
)


def _apply_affine(image: Image.Image, *matrix: float, resample: int = Image.Resampling.NEAREST) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, resample)


def _apply_solarise_add(image: Image.Image, magnitude: int) -> Image.Image:
    shifted = (np.asarray(image, np.int16) + 11 * magnitude).clip(0, 255).astype(np.uint8)
    return ImageOps.solarize(Image.fromarray(shifted), 128)


PIL_OPERATIONS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    "identity": lambda image, _: image,
    "invert": lambda image, _: ImageOps.invert(image),
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalise": lambda image, _: ImageOps.equalize(image),
    "brightness": lambda image, magnitude: ImageEnhance.Brightness(image).enhance(0.1 + 0.18 * abs(magnitude)),
    "contrast": lambda image, magnitude: ImageEnhance.Contrast(image).enhance(0.1 + 0.18 * abs(magnitude)),
    "sharpness": lambda image, magnitude: ImageEnhance.Sharpness(image).enhance(0.1 + 0.18 * abs(magnitude)),
    "posterise": lambda image, magnitude: ImageOps.posterize(image, 4 + math.floor(0.4 * abs(magnitude))),
    "solarise": lambda image, magnitude: ImageOps.solarize(image, 256 - math.floor(25.6 * abs(magnitude))),
    "solarise_add": _apply_solarise_add,
    "rotate": lambda image, magnitude: image.rotate(3 * magnitude),
    "shear_x": lambda image, magnitude: _apply_affine(image, 1, 0.03 * magnitude, 0, 0, 1, 0),
    "shear_y": lambda image, magnitude: _apply_affine(image, 1, 0, 0, 0.03 * magnitude, 1, 0),
    "translate_x": lambda image, magnitude: _apply_affine(
        image, 1, 0, int(45 * magnitude * image.width / 1000), 0, 1, 0
    ),
    "translate_y": lambda image, magnitude: _apply_affine(
        image, 1, 0, 0, 0, 1, int(45 * magnitude * image.height / 1000)
    ),
}


class PilDataset(Dataset[tuple[Tensor, Tensor | int]]):
    """Weakly augmented images, each with its class, or with its strong augmentation if `classes` is None."""

    def __init__(self, images: np.ndarray, classes: np.ndarray | None = None) -> None:
        self.images, self.classes = images, classes
        self.to_tensor = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(REFERENCE_MEAN, REFERENCE_STD)]
        )
        self.random = random.Random(0)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor | int]:
        image = strong_image = Image.fromarray(self.images[index])
        offsets = [self.random.uniform(-1, 1) * max_offset for max_offset in (0.1, 0.1, 1.4) * 2]
        image = _apply_affine(image, *np.add((1, 0, 0, 0, 1, 0), offsets), resample=Image.Resampling.BILINEAR)
        if self.classes is not None:
            return self.to_tensor(image), int(self.classes[index])
        for operation in self.random.choices(list(PIL_OPERATIONS.values()), k=2):
            strong_image = operation(strong_image, self.random.choice((-1, 1)) * self.random.randint(1, 9))
        return self.to_tensor(image), self.to_tensor(strong_image)


def train_pil_epoch(images: np.ndarray, classes: np.ndarray) -> None:
    """Train one epoch with a conventional per-image pipeline."""
    network = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    optimiser = CONFIG.create_optimiser(network.parameters())
    labelled = DataLoader(
        PilDataset(images[:LABEL_COUNT], classes[:LABEL_COUNT]), CONFIG.labelled_batch_size, shuffle=True
    )
    unlabelled = DataLoader(PilDataset(images[LABEL_COUNT:]), CONFIG.unlabelled_batch_size, shuffle=True)
    cycled_batches = (batch for _ in range(len(unlabelled)) for batch in labelled)
    for (weak_pixels, strong_pixels), (labelled_pixels, targets) in zip(unlabelled, cycled_batches, strict=False):
        with torch.no_grad():
            confidence, pseudo_labels = network(weak_pixels).softmax(dim=1).max(dim=1)
        is_accepted = confidence >= CONFIG.objective.confidence_threshold
        consistency_loss = (cross_entropy(network(strong_pixels), pseudo_labels, reduction="none") * is_accepted).mean()
        optimiser.zero_grad()
        loss = cross_entropy(network(labelled_pixels), targets) + CONFIG.objective.unlabelled_weight * consistency_loss
        torch.autograd.backward(loss)
        optimiser.step()


def train_labelloop_epoch(images: np.ndarray, classes: np.ndarray) -> None:
    """Train the same epoch with labelloop's trainer."""
    input_shape = InputShape(1, 28, 28)
    pixels = input_shape.stack_images(list(images))
    data = TrainingData(pixels[:LABEL_COUNT], torch.tensor(classes[:LABEL_COUNT]), pixels[LABEL_COUNT:], 10)
    network = ImageClassifier(LeNet(input_shape, REFERENCE_MEAN, REFERENCE_STD), 10)
    Trainer(network, data, CONFIG, torch.Generator().manual_seed(0)).fit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pool", type=Path, help="an npz file of 28x28 grey images in ten classes, such as MNIST")
    parser.add_argument("--unlabelled", type=int, default=6400, help="images in an epoch")
    parser.add_argument("--repeats", type=int, default=5, help="epochs for each side; the median counts")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with np.load(options.pool) as pool:
        images, classes = (pool[key][: LABEL_COUNT + options.unlabelled] for key in ("images", "labels"))

    trainers = (train_labelloop_epoch, train_pil_epoch)
    # A warm-up call excludes lazy imports and kernel initialization from the timings.
    for train_epoch in trainers:
        train_epoch(images[: 2 * LABEL_COUNT], classes)
    timers = [timeit.Timer(partial(train_epoch, images, classes), timer=time.process_time) for train_epoch in trainers]
    durations = [[timer.timeit(number=1) for timer in timers] for _ in range(options.repeats)]
    labelloop_seconds, pil_seconds = np.median(durations, axis=0)
    unlabelled_count = len(images) - LABEL_COUNT
    rates = {"ours": unlabelled_count / labelloop_seconds, "peer": unlabelled_count / pil_seconds}
    ratio = pil_seconds / labelloop_seconds
    print(json.dumps({"unlabelled_images_per_cpu_second": rates, "ratio": ratio}))
    if ratio < MIN_SPEEDUP:
        raise SystemExit(f"The speedup must be at least {MIN_SPEEDUP:g}; got {ratio:.2f}.")


if __name__ == "__main__":
    main()
