"""Conversion of images of any size to batches of one shape, and batched inference on them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from models.device import retry_with_smaller_batch

# A design choice: more elongated images are stretched to this ratio, so that the short side keeps some resolution.
_MAX_ASPECT_RATIO = 3.0
# Batch sizes in pixels, set during development. On a CPU, a batch that fits the processor cache runs fastest.
_CPU_BATCH_PIXELS_PER_THREAD = 100_000
_ACCELERATOR_BATCH_PIXELS = 6_000_000


class InputShape(NamedTuple):
    """The shape of a network's input images."""

    channels: int
    height: int
    width: int

    @property
    def area(self) -> int:
        return self.height * self.width

    def stack_images(self, images: Sequence[np.ndarray]) -> Tensor:
        """Return uint8 (N, C, H, W) pixels of uint8 (H, W) or (H, W, 3) `images`, resized without cropping."""
        batch = np.empty((len(images), *self), np.uint8)
        for row, image in zip(batch, images, strict=True):
            row[:] = np.atleast_3d(self._convert_image(image)).transpose(2, 0, 1)
        return torch.from_numpy(batch)

    def _convert_image(self, image: np.ndarray) -> np.ndarray:
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
            raise ValueError(f"image must be uint8 of shape (H, W) or (H, W, 3); got {image.dtype} {image.shape}.")
        if self.channels == 1 and image.ndim == 3:
            image = np.asarray(Image.fromarray(image).convert("L"))
        if image.shape[:2] == (self.height, self.width):
            return image
        return np.asarray(Image.fromarray(image).resize((self.width, self.height), Image.Resampling.BICUBIC))


class PixelNormalizer(torch.nn.Module):
    """Maps pixels x on the 0..255 scale to (x / 255 - mean) / std, in the dtype of the module's buffers."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).float().view(-1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).float().view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.to(self.mean.dtype, copy=True).sub_(self.mean).div_(self.std)


def compute_median_size(images: Sequence[np.ndarray]) -> tuple[int, int]:
    """Return the median height and the median width of `images`."""
    height, width = np.median([image.shape[:2] for image in images], axis=0)
    return int(height), int(width)


def compute_scaled_size(height: int, width: int, side: float, stride: int = 1) -> tuple[int, int]:
    """Return multiples of `stride` with about the aspect ratio of `height` and `width`, and an area near `side`^2."""
    aspect_factor = math.sqrt(min(max(height / width, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO))
    lengths = side * aspect_factor, side / aspect_factor
    row_count, column_count = (max(1, round(length / stride)) for length in lengths)
    return row_count * stride, column_count * stride


def is_grayscale(image: np.ndarray) -> bool:
    """Return whether `image` has one channel, or three equal channels."""
    return image.ndim == 2 or bool((image[..., 1:] == image[..., :1]).all())


def run_inference(
    network: Callable[[Tensor], Tensor], images: Sequence[np.ndarray], input_shape: InputShape, device: torch.device
) -> Tensor:
    """Return the output row of `network` for each of at least one image, as float32 on the CPU."""

    def run_batches(batch_size: int) -> Tensor:
        starts = range(0, len(images), batch_size)
        batches = (input_shape.stack_images(images[start : start + batch_size]) for start in starts)
        return torch.cat([network(batch.to(device)).float().cpu() for batch in batches])

    is_cpu = device.type == "cpu"
    batch_pixel_count = _CPU_BATCH_PIXELS_PER_THREAD * torch.get_num_threads() if is_cpu else _ACCELERATOR_BATCH_PIXELS
    with torch.no_grad():
        return retry_with_smaller_batch(run_batches, max(1, batch_pixel_count // input_shape.area))
