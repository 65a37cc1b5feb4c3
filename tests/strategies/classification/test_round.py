"""The contract that every query strategy and self-training method must meet."""

from types import SimpleNamespace

import numpy as np
import pytest

from strategies.classification.round import RoundStrategy, run_round
from strategies.classification.targets import ClassTargets, MultiLabelTargets, create_targets
from strategies.feature_pool import FeaturePool, FeatureSet
from strategies.projections import SvdProjection
from strategies.queries.registry import QUERY_STRATEGIES
from strategies.self_training.multi_label_pseudo_labels import select_class_aware
from strategies.self_training.selectors import AcTune, Hast, Nest, Ust, Verips

SELF_TRAINING_METHODS = ["mixture", "none", Hast(), Nest(), Verips(), AcTune(), Ust()]
QUERY_SIZE = 5
TRUE_CLASSES = np.arange(45) % 3


@pytest.fixture(scope="module")
def edge_cases(blobs):
    """Map each case name to its pool and labelled rows. Row i has the class `TRUE_CLASSES[i]`."""
    features = blobs.create_feature_set(TRUE_CLASSES, noise=0.1).features

    def create_pool(vectors):
        return FeaturePool((FeatureSet(SvdProjection.fit([vectors])([vectors])),))

    return {
        "zero labels": (create_pool(features), []),
        "one class": (create_pool(features), [0, 3, 6]),
        "a class without labels": (create_pool(features), [0, 1, 3, 4]),
        "duplicates": (create_pool(features[TRUE_CLASSES]), [0, 1, 2]),
        "identical items": (create_pool(np.ones((20, 4))), [0, 1, 2]),
        "everything labelled": (create_pool(features[:9]), range(9)),
        "two feature sets": (
            FeaturePool((FeatureSet(features), blobs.create_feature_set(TRUE_CLASSES, seed=1))),
            range(6),
        ),
    } | {
        f"{label_count} of {row_count} labelled": (create_pool(features[:row_count]), range(label_count))
        for row_count in (1, 2, 3)
        for label_count in range(row_count + 1)
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "self_training",
    SELF_TRAINING_METHODS,
    ids=lambda method: method if isinstance(method, str) else type(method).__name__,
)
@pytest.mark.parametrize("strategy_name", QUERY_STRATEGIES)
def test_run_round_meets_contract_for_every_strategy(strategy_name, self_training, edge_cases, blobs, subtests):
    def run_and_check_round(pool, rows, true_classes=TRUE_CLASSES):
        rows = np.array(rows, int)
        result = run_round(
            pool,
            ClassTargets(rows, true_classes[rows], 3),
            RoundStrategy(QUERY_STRATEGIES[strategy_name], self_training),
            QUERY_SIZE,
            seed=7,
        )
        probabilities = result.ensemble.predict_pool(pool)
        assert probabilities.shape == (len(pool), 3)
        assert (probabilities > 0).all()
        assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
        assert result.ranking.dtype.kind == "i"
        assert len(result.ranking) == len(set(result.ranking)) == min(QUERY_SIZE, len(pool) - len(rows))
        assert set(result.ranking) <= set(range(len(pool))) - set(rows)
        return SimpleNamespace(ranking=result.ranking, probabilities=probabilities)

    for case_name, (pool, rows) in edge_cases.items():
        with subtests.test(case_name):
            run_and_check_round(pool, rows)

    features = blobs.create_feature_set(TRUE_CLASSES, noise=0.1).features
    baseline = run_and_check_round(FeaturePool((FeatureSet(features),)), range(9))
    assert (baseline.probabilities.argmax(axis=1) == TRUE_CLASSES).all()

    with subtests.test("a repeated seed"):
        repeated = run_and_check_round(FeaturePool((FeatureSet(features),)), range(9))
        assert np.array_equal(repeated.ranking, baseline.ranking)
        assert np.array_equal(repeated.probabilities, baseline.probabilities)

    with subtests.test("a shuffled pool"):
        order = np.random.default_rng(0).permutation(len(features))
        shuffled = run_and_check_round(
            FeaturePool((FeatureSet(features[order]),)), np.argsort(order)[:9], TRUE_CLASSES[order]
        )
        assert (shuffled.probabilities.argmax(axis=1) == TRUE_CLASSES[order]).all()
        # AcTune, UST and the sampling strategies draw random numbers by row index, so they depend on the order.
        if not isinstance(self_training, AcTune | Ust):
            assert shuffled.probabilities == pytest.approx(baseline.probabilities[order], abs=1e-3)
            if strategy_name not in ("random", "balanced", "representative"):
                assert set(order[shuffled.ranking]) == set(baseline.ranking)


@pytest.fixture
def multi_label_data():
    rng = np.random.default_rng(0)
    class_mask = rng.random((500, 4)) < [0.5, 0.3, 0.1, 0]
    features = (class_mask @ rng.standard_normal((4, 20)) + 0.6 * rng.standard_normal((500, 20))).astype(np.float32)
    return FeaturePool((FeatureSet((features - features.mean(axis=0)) / 5),)), class_mask


@pytest.mark.parametrize("strategy_name", QUERY_STRATEGIES)
@pytest.mark.parametrize("label_count", [1, 3, 80])
def test_run_round_ranks_multi_label_data_with_every_strategy(multi_label_data, strategy_name, label_count):
    pool, class_mask = multi_label_data
    result = run_round(
        pool,
        MultiLabelTargets.from_class_mask(np.arange(label_count), class_mask[:label_count]),
        RoundStrategy(QUERY_STRATEGIES[strategy_name]),
        10,
        0,
    )
    assert len(set(result.ranking.tolist()) - set(range(label_count))) == 10
    assert np.isfinite(result.ensemble.predict_pool(pool)).all()


def test_run_round_learns_multi_label_targets_and_supports_class_aware_selection(multi_label_data):
    pool, class_mask = multi_label_data
    targets = create_targets(np.arange(80), class_mask[:80])
    result = run_round(pool, targets, RoundStrategy(), 10, 0)
    predicted_mask = result.ensemble.predict_class_mask(result.ensemble.predict_pool(pool))
    assert (predicted_mask == class_mask).all(axis=1).mean() > 0.85
    pseudo_targets = select_class_aware(result.ensemble.predict_pool(pool), targets).pseudo_targets
    assert (pseudo_targets.class_counts > 0).tolist() == [True, True, True, False]
    assert class_mask[pseudo_targets.rows][pseudo_targets.class_mask].mean() > 0.95
