import numpy as np
import pytest

from strategies.diffusion_map import DiffusionMap


@pytest.mark.parametrize("row_count", [120, 900])
def test_diffusion_map_separates_disconnected_clusters(row_count, blobs):
    true_classes = np.arange(row_count + 30) % 3
    vectors = blobs.create_feature_set(true_classes, noise=0.02).features
    projected = DiffusionMap.fit([vectors[:row_count]])([vectors])
    class_means = np.stack(
        [projected[:row_count][true_classes[:row_count] == class_index].mean(axis=0) for class_index in range(3)]
    )
    assert ((projected @ class_means.T).argmax(axis=1) == true_classes).all()


def test_diffusion_map_ranks_connectivity_above_euclidean_distance():
    angles = np.linspace(0, 2 * np.pi, 66, endpoint=False)
    rings = [np.column_stack([np.cos(angles), np.sin(angles), np.full(66, height)]) for height in (-0.3, 0.3)]
    vectors = np.vstack(rings)
    projected = DiffusionMap.fit([vectors])([vectors])
    same_ring_index, other_ring_index = 7, 66
    assert vectors[0] @ vectors[other_ring_index] > vectors[0] @ vectors[same_ring_index]
    assert projected[0] @ projected[same_ring_index] > projected[0] @ projected[other_ring_index]
