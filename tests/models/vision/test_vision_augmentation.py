import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.fixmatch_speed import PIL_OPERATIONS
from models.vision import augmentation

MAGNITUDES = [*range(-9, 0), *range(1, 10)]
AUGMENTATIONS = [
    augmentation.apply_rand_augment,
    augmentation.apply_affine_jitter,
    augmentation.apply_geometric_distortion,
]


def create_noise_images(shape, count):
    images = np.random.default_rng(0).integers(20, 200, (count, *shape), dtype=np.uint8)
    images[0] = 77
    images[1, :5] = 255
    return images


def convert_to_batch(images):
    return torch.from_numpy(images.reshape(*images.shape[:3], -1)).permute(0, 3, 1, 2).contiguous()


@pytest.mark.parametrize("shape", [(28, 28), (24, 40, 3), (8, 8)])
@pytest.mark.parametrize("name", augmentation.OPERATIONS)
def test_apply_operations_matches_pil(name, shape):
    images = create_noise_images(shape, len(MAGNITUDES))
    operations = torch.full((len(MAGNITUDES),), augmentation.OPERATIONS.index(name))
    actual = augmentation.apply_operations(convert_to_batch(images), operations, torch.tensor(MAGNITUDES))
    expected = [
        PIL_OPERATIONS[name](Image.fromarray(image), magnitude)
        for image, magnitude in zip(images, MAGNITUDES, strict=True)
    ]
    differences = (actual.int() - convert_to_batch(np.stack(expected))).abs()
    if name.startswith(("rotate", "shear")):
        # A sampling point halfway between two pixels may round to either.
        assert (differences > 0).float().mean() < 0.01
    else:
        assert differences.max() <= (name in ("autocontrast", "brightness", "contrast", "sharpness"))


def test_apply_operations_is_independent_of_batch():
    images, generator = convert_to_batch(create_noise_images((12, 16, 3), 60)), torch.Generator().manual_seed(0)
    operations = torch.randperm(60, generator=generator) % len(augmentation.OPERATIONS)
    magnitudes = torch.randint(1, 10, (60,), generator=generator)
    single_results = [
        augmentation.apply_operations(images[[index]], operations[[index]], magnitudes[[index]]) for index in range(60)
    ]
    assert torch.equal(augmentation.apply_operations(images, operations, magnitudes), torch.cat(single_results))


@pytest.mark.parametrize("augment_images", AUGMENTATIONS)
def test_augmentation_is_seeded_and_differs_between_images(augment_images):
    images = convert_to_batch(create_noise_images((16, 20, 3), 3))[[2] * 40]
    original_images = images.clone()
    first, repeated, other_seed = (augment_images(images, torch.Generator().manual_seed(seed)) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == (images.shape, torch.uint8)
    assert torch.equal(first, repeated) and not torch.equal(first, other_seed)
    assert len(first.unique(dim=0)) > 30
    assert torch.equal(images, original_images)
