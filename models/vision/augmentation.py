"""Augmentation of whole batches, each image with its own operations and magnitudes.

Images are uint8 (B, C, H, W) on any device. Random values come from a CPU generator, so that a seed gives the
same result on every device, and grouping images by operation needs no synchronization with the device.
The operations and their ranges are those of Gilhuber et al. 2023 (arXiv 2308.08224); see `apply_operations`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

type Augmentation = Callable[[Tensor, torch.Generator], Tensor]

# ITU-R BT.601, which PIL uses.
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# These were set during development.
_WEAK_JITTER_MAGNITUDE = 0.1
_STRONG_JITTER_MAGNITUDE = 0.3
_CUTOUT_SIDE_FRACTION = 0.3


def _blend_images(base: Tensor, images: Tensor, magnitude: Tensor) -> Tensor:
    return torch.lerp(base, images, 0.1 + 0.18 * magnitude.abs()).clamp_(0, 255).byte()


def _invert_from_threshold(images: Tensor, threshold: Tensor | int) -> Tensor:
    # 255 - x flips every bit, and this is several times as fast as `where`.
    return images ^ ((images >= threshold).byte() * 255)


def _apply_autocontrast(images: Tensor, _: Tensor) -> Tensor:
    values = images.float()
    minimum, maximum = values.amin((2, 3), keepdim=True), values.amax((2, 3), keepdim=True)
    is_constant = maximum == minimum
    return (
        (values - minimum.masked_fill(is_constant, 0)) * 255 / (maximum - minimum).masked_fill(is_constant, 255)
    ).byte()


def _equalise_histogram(images: Tensor, _: Tensor) -> Tensor:
    """Equalise as PIL does, which excludes the pixels of the brightest value from the step size."""
    planes = images.flatten(0, 1).flatten(1).long()
    counts = planes.new_zeros(len(planes), 256, dtype=torch.float32)
    counts.scatter_add_(1, planes, counts.new_ones(1, 1).expand_as(planes))
    step = ((planes.shape[1] - counts.gather(1, planes.amax(1, keepdim=True))) / 255).floor()
    lookup_table = ((counts.cumsum(1) - counts + (step / 2).floor()) / step.clamp(min=1)).clamp(max=255)
    lookup_table = torch.where(step > 0, lookup_table, torch.arange(256, device=images.device))
    return lookup_table.byte().gather(1, planes).view(images.shape)


def _adjust_brightness(images: Tensor, magnitude: Tensor) -> Tensor:
    return _blend_images(magnitude.new_zeros(()), images.float(), magnitude)


def _adjust_contrast(images: Tensor, magnitude: Tensor) -> Tensor:
    values = images.float()
    mean = values.mean((2, 3), keepdim=True)
    if images.shape[1] == len(_LUMA_WEIGHTS):
        mean = (mean * mean.new_tensor(_LUMA_WEIGHTS).view(-1, 1, 1)).sum(1, keepdim=True)
    return _blend_images(mean.round(), values, magnitude)


def _adjust_sharpness(images: Tensor, magnitude: Tensor) -> Tensor:
    values = images.float()
    row_sums = values[:, :, :-2] + values[:, :, 1:-1] + values[:, :, 2:]
    box_sums = row_sums[..., :-2] + row_sums[..., 1:-1] + row_sums[..., 2:]
    smoothed = values.clone()
    smoothed[:, :, 1:-1, 1:-1] = ((box_sums + 4 * values[:, :, 1:-1, 1:-1]) / 13).round()
    return _blend_images(smoothed, values, magnitude)


def _apply_posterise(images: Tensor, magnitude: Tensor) -> Tensor:
    dropped_bits = 4 - (0.4 * magnitude.abs()).floor()
    return images & (256 - 2**dropped_bits).byte()


def _apply_solarise(images: Tensor, magnitude: Tensor) -> Tensor:
    return _invert_from_threshold(images, (256 - (25.6 * magnitude.abs()).floor()).byte())


def _apply_solarise_add(images: Tensor, magnitude: Tensor) -> Tensor:
    return _invert_from_threshold((images.float() + 11 * magnitude).clamp_(0, 255).byte(), 128)


_PHOTOMETRIC_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "identity": lambda images, _: images,
    "invert": lambda images, _: ~images,
    "autocontrast": _apply_autocontrast,
    "equalise": _equalise_histogram,
    "brightness": _adjust_brightness,
    "contrast": _adjust_contrast,
    "sharpness": _adjust_sharpness,
    "posterise": _apply_posterise,
    "solarise": _apply_solarise,
    "solarise_add": _apply_solarise_add,
}
_GEOMETRIC_OPERATIONS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
OPERATIONS = (*_PHOTOMETRIC_OPERATIONS, *_GEOMETRIC_OPERATIONS)


def _warp_images(images: Tensor, matrices: Tensor, mode: str, padding_mode: str) -> Tensor:
    """Resample with `matrices` (B, 2, 3), which map output to input pixels, measured from the centre."""
    image_count, _, height, width = images.shape
    x = torch.arange(width, device=images.device) - (width - 1) / 2
    y = torch.arange(height, device=images.device) - (height - 1) / 2
    points = torch.stack([x.repeat(height), y.repeat_interleave(width), x.new_ones(height * width)])
    normalized_matrices = (matrices * torch.tensor([[2 / width], [2 / height]])).to(images.device)
    grid = (normalized_matrices.flatten(0, 1) @ points).view(image_count, 2, height, width).permute(0, 2, 3, 1)
    return functional.grid_sample(images.float(), grid, mode, padding_mode, align_corners=False).round_().byte()


def _apply_geometric_operations(images: Tensor, operations: Tensor, magnitudes: Tensor) -> Tensor:
    height, width = images.shape[2:]
    rotation, shear_x, shear_y, translation_x, translation_y = (
        functional.one_hot(operations, len(_GEOMETRIC_OPERATIONS)).T * magnitudes
    )
    angle = torch.deg2rad(3 * rotation)
    cos, sin, shear_x, shear_y = angle.cos(), angle.sin(), 0.03 * shear_x, 0.03 * shear_y
    # PIL shears about the top left corner.
    x = (translation_x * 45 * width / 1000).trunc() + shear_x * height / 2
    y = (translation_y * 45 * height / 1000).trunc() + shear_y * width / 2
    matrices = torch.stack([cos, shear_x - sin, x, shear_y + sin, cos, y], dim=1).view(-1, 2, 3)
    return _warp_images(images, matrices, "nearest", "zeros")


def apply_operations(images: Tensor, operations: Tensor, magnitudes: Tensor) -> Tensor:
    """Apply to image i the operation `OPERATIONS[operations[i]]` with the signed `magnitudes[i]`.

    `operations` and `magnitudes` are (B,) on the CPU. With m = |magnitude| in 1..9: brightness, contrast and
    sharpness scale by 0.1 + 0.18m; posterise keeps 4 + floor(0.4m) bits; solarise inverts from
    256 - floor(25.6m) up; solarise_add adds ±11m and inverts from 128 up; rotation is ±3m degrees,
    shear ±0.03m, and translation ±4.5m% of the side. Uncovered pixels are black.
    """
    operations, order = operations.sort(stable=True)
    magnitudes = magnitudes[order].float()
    group_sizes = (
        operations.clamp(max=len(_PHOTOMETRIC_OPERATIONS)).bincount(minlength=len(_PHOTOMETRIC_OPERATIONS) + 1).tolist()
    )
    order = order.to(images.device)
    *photometric_groups, geometric_group = torch.split(images.index_select(0, order), group_sizes)
    group_magnitudes = torch.split(magnitudes.to(images.device).view(-1, 1, 1, 1), group_sizes)
    results = [
        operation(group, magnitude) if len(group) else group
        for operation, group, magnitude in zip(
            _PHOTOMETRIC_OPERATIONS.values(), photometric_groups, group_magnitudes, strict=False
        )
    ]
    if image_count := len(geometric_group):
        results.append(
            _apply_geometric_operations(
                geometric_group, operations[-image_count:] - len(_PHOTOMETRIC_OPERATIONS), magnitudes[-image_count:]
            )
        )
    return torch.cat(results).index_select(0, order.argsort())


def apply_rand_augment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Apply two operations, sampled with replacement: the reference strong augmentation."""
    shape = (2, len(images))
    operations = torch.randint(len(OPERATIONS), shape, generator=generator)
    signs = 2 * torch.randint(2, shape, generator=generator) - 1
    magnitudes = signs * torch.randint(1, 10, shape, generator=generator)
    return apply_operations(apply_operations(images, operations[0], magnitudes[0]), operations[1], magnitudes[1])


def apply_identity(images: Tensor, _: torch.Generator) -> Tensor:
    """Return `images` unchanged: the weak augmentation of the reference code."""
    return images


def apply_affine_jitter(
    images: Tensor, generator: torch.Generator, magnitude: float = _WEAK_JITTER_MAGNITUDE
) -> Tensor:
    """Apply a random affine map near the identity. It never mirrors, which could change a character's class.

    Each linear term moves by up to `magnitude`, and the centre by up to `magnitude` / 2 of the side.
    """
    height, width = images.shape[2:]
    noise = magnitude * (2 * torch.rand(len(images), 2, 3, generator=generator) - 1)
    matrices = torch.eye(2, 3) + noise * torch.tensor([[1, 1, width / 2], [1, 1, height / 2]])
    return _warp_images(images, matrices, "bilinear", "border")


def apply_cutout(images: Tensor, generator: torch.Generator, side_fraction: float = _CUTOUT_SIDE_FRACTION) -> Tensor:
    """Zero a box whose sides are `side_fraction` of the image's (DeVries and Taylor 2017, arXiv 1708.04552)."""
    centres = torch.rand(2, len(images), 1, generator=generator).to(images.device)
    row_mask, column_mask = (
        ((torch.linspace(0, 1, side, device=images.device) - centre).abs() > side_fraction / 2).byte()
        for side, centre in zip(images.shape[2:], centres, strict=True)
    )
    return images.mul(row_mask[:, None, :, None] | column_mask[:, None, None, :])


def apply_geometric_distortion(images: Tensor, generator: torch.Generator) -> Tensor:
    """Apply the default strong augmentation. It preserves colours, which often determine the class."""
    return apply_cutout(apply_affine_jitter(images, generator, _STRONG_JITTER_MAGNITUDE), generator)
