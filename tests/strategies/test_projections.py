import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.diffusion_map import DiffusionMap
from strategies.projections import SvdProjection, find_nearest_neighbors, normalize_rows


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_normalize_rows_preserves_zero_row():
    assert normalize_rows(np.array([[3, 4], [0, 0]])) == pytest.approx(np.array([[0.6, 0.8], [0, 0]]))


@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(row_count=st.integers(6, 600), neighbor_count=st.integers(1, 5))
def test_find_nearest_neighbors_matches_full_sort(row_count, neighbor_count):
    vectors = normalize_rows(sample_normal(row_count, 8)).astype(float)
    assert np.array_equal(
        np.sort(find_nearest_neighbors(vectors, vectors, neighbor_count, np.arange(row_count))),
        np.sort(np.argsort(-vectors @ vectors.T)[:, 1 : neighbor_count + 1]),
    )


def test_find_nearest_neighbors_excludes_query_but_not_duplicate():
    vectors = np.eye(2)[[0, 0, 1, 1]]
    assert find_nearest_neighbors(vectors, vectors, 1, np.arange(4)).ravel().tolist() == [1, 0, 3, 2]


def test_svd_projection_removes_shared_direction():
    parts = [sample_normal(100, 8) + 20]
    projected = SvdProjection.fit(parts)(parts)
    assert abs((projected @ projected.T).mean()) < 0.05
    assert np.linalg.norm(projected, axis=1) == pytest.approx(1, abs=1e-3)


def test_svd_projection_is_invariant_to_part_scale():
    parts, scaled_parts = (
        [sample_normal(50, 4), sample_normal(50, 6, seed=1)],
        [sample_normal(50, 4) * 1000, sample_normal(50, 6, seed=1)],
    )
    projected, scaled_projected = SvdProjection.fit(parts)(parts), SvdProjection.fit(scaled_parts)(scaled_parts)
    assert projected @ projected.T == pytest.approx(scaled_projected @ scaled_projected.T, abs=1e-4)


def test_svd_projection_respects_dimension_count():
    assert SvdProjection.fit([sample_normal(50, 20)], 5)([sample_normal(3, 20)]).shape == (3, 5)


def test_project_class_names_centers_on_their_own_mean():
    class_name_features = SvdProjection.fit([sample_normal(50, 8)]).project_class_names(
        [sample_normal(2, 8, seed=1) + 20]
    )
    assert class_name_features[0] @ class_name_features[1] == pytest.approx(-1, abs=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("projection_type", [SvdProjection, DiffusionMap])
@pytest.mark.parametrize("row_count", [1, 2, 3, 7, 600])
@pytest.mark.parametrize("pool_kind", ["distinct", "identical", "zeros"])
def test_projection_returns_finite_features_for_degenerate_pools(projection_type, row_count, pool_kind):
    vectors = {
        "distinct": sample_normal(row_count, 8),
        "identical": np.ones((row_count, 8), np.float32),
        "zeros": np.zeros((row_count, 8), np.float32),
    }[pool_kind]
    projection = projection_type.fit([vectors])
    projected = projection([np.vstack([vectors, sample_normal(2, 8, seed=1)])])
    assert len(projected) == row_count + 2
    assert projected.dtype == np.float32
    assert np.isfinite(projected).all()


@pytest.mark.parametrize("projection_type", [SvdProjection, DiffusionMap])
def test_projection_is_deterministic_and_independent_of_batch(projection_type):
    vectors = sample_normal(600, 8)
    assert projection_type.fit([vectors])([vectors[5:6]]) == pytest.approx(
        projection_type.fit([vectors])([vectors])[5:6], abs=1e-5
    )
