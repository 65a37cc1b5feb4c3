"""Gradient direction features: a description of the position and orientation of edges that needs no training."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from models.vision.preprocessing import InputShape

# MNIST's image size, and the eight directions of Liu et al. 2003. Stored features depend on all four constants.
INPUT_SHAPE = InputShape(1, 28, 28)
DIRECTION_COUNT = 8
# A design choice: cells of 4 by 4 pixels.
CELLS_PER_SIDE = 7
# The standard deviation of the blur in cells: about sqrt(2) / pi, as in Liu et al.
_BLUR_SIGMA = 0.45


def compute_gradient_features(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (N, 392) direction features (Liu et al. 2003) of uint8 images of any size.

    Each pixel's gradient is divided between the two nearest of eight directions. Each direction plane is blurred
    and sampled on a grid, for tolerance to small shifts, and the square root compresses differences in contrast.
    """
    pixels = functional.pad(INPUT_SHAPE.stack_images(images).float() / 255, (1, 1, 1, 1), mode="replicate")
    sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
    gradient_x, gradient_y = functional.conv2d(pixels, torch.stack([sobel, sobel.T])[:, None]).split(1, dim=1)
    directions = torch.atan2(gradient_y, gradient_x) * DIRECTION_COUNT / (2 * math.pi)
    direction_offsets = directions - torch.arange(DIRECTION_COUNT)[:, None, None]
    circular_distances = ((direction_offsets + DIRECTION_COUNT / 2) % DIRECTION_COUNT - DIRECTION_COUNT / 2).abs()
    planes = torch.hypot(gradient_x, gradient_y) * (1 - circular_distances).clamp(min=0)
    cell_side = INPUT_SHAPE.height / CELLS_PER_SIDE
    cell_centres = (torch.arange(CELLS_PER_SIDE)[:, None] + 0.5) * cell_side
    pixel_offsets = cell_centres - (torch.arange(INPUT_SHAPE.height) + 0.5)
    blur_matrix = torch.softmax(-((pixel_offsets / (_BLUR_SIGMA * cell_side)) ** 2) / 2, dim=1)
    return (blur_matrix @ planes @ blur_matrix.T).sqrt().flatten(1).numpy()
