import numpy as np
import pytest

from backend.simulation.pool_perturbations import perturb_pool


def create_random_pool(image_shape, image_count=400, class_count=4):
    images = np.random.default_rng(0).integers(256, size=(image_count, *image_shape), dtype=np.uint8)
    return images, np.arange(image_count) % class_count


@pytest.mark.parametrize("kind", ["bci", "wci", "bcs"])
@pytest.mark.parametrize(("image_shape", "image_count"), [((8, 8), 40), ((70, 37, 3), 12), ((1, 1), 4)])
def test_perturb_pool_is_deterministic_and_preserves_image_shape(kind, image_shape, image_count):
    images, classes = perturb_pool(*create_random_pool(image_shape, image_count), kind, np.random.default_rng(1))
    repeated_result = perturb_pool(*create_random_pool(image_shape, image_count), kind, np.random.default_rng(1))
    assert (images.shape, images.dtype) == ((len(classes), *image_shape), np.uint8)
    assert len(classes) and set(classes) <= {0, 1, 2, 3}
    np.testing.assert_equal((images, classes), repeated_result)


def test_bci_keeps_ten_percent_of_half_of_the_classes():
    _, classes = perturb_pool(*create_random_pool((4, 4)), "bci", np.random.default_rng(0))
    assert sorted(np.bincount(classes)) == [10, 10, 100, 100]


def test_wci_fills_each_class_with_near_duplicates_of_largest_cluster():
    images, classes = create_random_pool((4, 4), image_count=200, class_count=2)
    images[:80] = 255 * classes[:80, None, None]
    images, classes = perturb_pool(images, classes, "wci", np.random.default_rng(0))
    majority_mask = np.abs(images - 255 * classes[:, None, None]).max(axis=(1, 2)) < 6
    assert majority_mask.mean() > 0.7 and not majority_mask.all()
    assert len(np.unique(images[majority_mask], axis=0)) > 2


def test_bcs_creates_single_shape_morphs_with_conflicting_labels():
    images, classes = np.zeros((100, 32, 32), np.uint8), np.arange(100) % 2
    images[classes == 0, :, 12:17] = images[classes == 1, :, 15:20] = 255
    images, classes = perturb_pool(images, classes, "bcs", np.random.default_rng(0))
    assert len(images) == 5 + 9 * 10
    # Blending without warping would leave only two bright columns, where the bars overlap.
    assert (images[:, 16] > 200).sum(axis=1).min() >= 4
    _, image_ids = np.unique(images, axis=0, return_inverse=True)
    assert sum(len(set(classes[image_ids == image_id])) == 2 for image_id in set(image_ids)) >= 7


def test_perturb_pool_rejects_single_class():
    with pytest.raises(ValueError, match="two classes"):
        perturb_pool(*create_random_pool((4, 4), image_count=10, class_count=1), "bcs", np.random.default_rng(0))
