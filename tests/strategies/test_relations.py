import numpy as np
import pytest

from strategies.relations import RelationProjection

KINDS = ("similarity", "difference", "mean", "interaction")


def create_parts(seed, item_count=60):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal((item_count, 10), np.float32) for _ in range(2)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_relation_features_are_centred_with_unit_norm_despite_missing_fields(kind, seed):
    first, second = create_parts(seed)
    second[::7] = np.nan

    features = RelationProjection.fit([first, second], kind, [1, 1])([first, second])

    assert np.abs(features.mean(axis=0)).max() < 1e-4
    assert np.square(features).sum(axis=1).mean() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_field_without_embeddings_equals_missing_field(kind):
    first, second = create_parts(0)
    projection = RelationProjection.fit([first, second], kind, [1, 1])

    narrow_features = projection([first, np.full((len(first), 1), np.nan, np.float32)])

    np.testing.assert_array_equal(narrow_features, projection([first, np.full_like(second, np.nan)]))


def test_similarity_separates_equal_fields_from_unrelated_ones():
    first, second = create_parts(0)
    second[:30] = first[:30]

    features = RelationProjection.fit([first, second], "similarity", [1, 1])([first, second])

    assert features[:30].min() > features[30:].max()
