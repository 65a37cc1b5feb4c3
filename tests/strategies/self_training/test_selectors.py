from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.classification.targets import ClassTargets
from strategies.self_training import pseudo_labels
from strategies.self_training.pseudo_labels import PseudoLabelInput
from strategies.self_training.selectors import AcTune, Hast, Nest, Ust, Verips

SELECTORS = [Hast(), Nest(), Verips(), AcTune(), Ust()]


def get_selector_name(selector):
    return type(selector).__name__


def approximate(values):
    return pytest.approx(values, abs=1e-4)


def create_binary_probabilities(first_class_probabilities):
    return np.column_stack([first_class_probabilities, 1 - np.array(first_class_probabilities)])


def create_teacher(probabilities, features=None, labelled_rows=()):
    """Return a selector input whose dropout passes and verifier both return `probabilities`."""
    rows = np.array(labelled_rows, int)
    return PseudoLabelInput(
        probabilities,
        probabilities if features is None else features,
        ClassTargets(rows, probabilities[rows].argmax(axis=1), probabilities.shape[1]),
        lambda selected_rows, pass_count: np.stack([probabilities[selected_rows]] * pass_count),
        lambda selected_rows: probabilities[selected_rows],
    )


def run_selector(selector, teacher):
    return selector(teacher, np.random.default_rng(0))


def select_classes_by_row(selector, teacher):
    pseudo_targets = run_selector(selector, teacher).pseudo_targets
    return dict(zip(pseudo_targets.rows.tolist(), pseudo_targets.classes.tolist(), strict=True))


def create_unit_vectors(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def test_hast_selection_matches_worked_example():
    probabilities = create_binary_probabilities([0.1, 0.2, 0.7, 0.3, 0.9, 0.8, 0.5, 0.6])[:, ::-1]
    features = create_unit_vectors(0, 10, 22, 35, 80, 90, 103, 117)
    expected = {0: 0, 1: 0, 3: 0, 4: 1, 5: 1, 7: 1}
    assert select_classes_by_row(Hast(neighbor_count=3), create_teacher(probabilities, features)) == expected
    scaled_features = features * np.arange(1, 9)[:, None] ** 3
    assert select_classes_by_row(Hast(neighbor_count=3), create_teacher(probabilities, scaled_features)) == expected


def test_hast_weights_match_worked_example():
    teacher = create_teacher(create_binary_probabilities([0.9, 0.1] + [0.9] * 6 + [0.1] * 2), labelled_rows=[0, 1])
    selection = run_selector(Hast(neighbor_count=0), teacher)
    assert selection.weights == approximate([0.41743] * 6 + [0.73106] * 2)
    merged_targets, weights = selection.merge_with_labels(teacher.targets)
    assert merged_targets.rows.tolist() == list(range(10))
    assert weights == approximate([1.6760] * 2 + [0.6996] * 6 + [1.2252] * 2)


@pytest.mark.parametrize(
    ("options", "expected_weight"),
    [
        ({}, 0.5),
        ({"pseudo_label_weight": 1}, 5),
        ({"use_class_weights": False}, 0.1),
        ({"pseudo_label_weight": 1, "use_class_weights": False}, 1),
    ],
)
def test_hast_ablations_set_weights_of_balanced_classes(options, expected_weight):
    teacher = create_teacher(create_binary_probabilities([0.9, 0.1]))
    assert run_selector(Hast(neighbor_count=0, **options), teacher).weights == approximate([expected_weight] * 2)


def test_hast_requires_strict_majority_of_neighbors():
    teacher = create_teacher(create_binary_probabilities([0.9, 0.9, 0.1]), np.ones((3, 2)))
    assert select_classes_by_row(Hast(neighbor_count=2), teacher) == {}


def test_hast_excludes_labelled_items_from_vote():
    teacher = create_teacher(
        create_binary_probabilities([0.1, 0.1, 0.9, 0.9]), create_unit_vectors(0, 2, 1, 40), labelled_rows=[0, 1]
    )
    assert select_classes_by_row(Hast(neighbor_count=1), teacher) == {2: 0, 3: 0}


def test_ust_scores_match_worked_example():
    classes, easiness, weights = Ust.score_items(
        np.stack([create_binary_probabilities([0.9, 0.9]), create_binary_probabilities([0.7, 0.3])])
    )
    assert classes.tolist() == [0, 0]
    assert easiness == approximate([0.9532, 0.7042])
    assert weights == approximate([0.4605, 0.4])


@pytest.mark.parametrize(
    ("available_counts", "expected_quotas"), [((9, 9), [1, 3]), ((9, 1), [3, 1]), ((1, 0), [1, 0])]
)
def test_ust_quotas_balance_classes_within_available_counts(available_counts, expected_quotas):
    quotas = Ust.allocate_quotas(np.array([3, 1]), np.array(available_counts), 4, np.random.default_rng(0))
    assert quotas.tolist() == expected_quotas


def test_ust_samples_easy_items_and_weights_labels():
    pass_probabilities = np.stack(
        [create_binary_probabilities([0.9, 1, 1, 1, 1]), create_binary_probabilities([0.7, 0, 1, 0, 1])]
    )
    teacher = replace(
        create_teacher(pass_probabilities.mean(axis=0), labelled_rows=[0]),
        predict_with_dropout=lambda rows, _: pass_probabilities[:, rows],
    )
    assert select_classes_by_row(Ust(items_per_class=1), teacher) == {2: 0, 4: 0}
    assert run_selector(Ust(items_per_class=1), teacher).label_weights == approximate([0.4605])


@pytest.mark.parametrize(
    ("selected_cluster_count", "items_per_cluster", "expected"),
    [(1, 1, [0]), (2, 2, [0, 1, 2, 3]), (1, 5, [0, 1, 2, 3, 4])],
)
def test_actune_matches_worked_example(selected_cluster_count, items_per_cluster, expected):
    probabilities = create_binary_probabilities([0.95, 0.9, 0.9, 0.1, 0.7, 0.65])
    cluster_indices = np.array([2, 2, 0, 0, 1, 1])
    selector = AcTune(selected_cluster_count=selected_cluster_count, items_per_cluster=items_per_cluster)
    assert sorted(selector.select_from_clusters(probabilities, cluster_indices)) == expected


def test_actune_penalizes_cluster_with_mixed_classes():
    probabilities = create_binary_probabilities([0.9, 0.1, 0.85, 0.8])
    selector = AcTune(selected_cluster_count=1, items_per_cluster=1)
    assert selector.select_from_clusters(probabilities, np.array([0, 0, 1, 1])).tolist() == [2]


def test_actune_selects_all_of_few_candidates_with_total_label_weight():
    selection = run_selector(
        AcTune(), create_teacher(create_binary_probabilities([0.9, 0.1, 0.7, 0.6, 0.2, 0.9]), labelled_rows=[0, 1])
    )
    assert selection.pseudo_targets.rows.tolist() == [2, 4, 5]
    assert selection.weights.sum() == approximate(2)


def test_actune_discards_single_class_selection():
    assert select_classes_by_row(AcTune(), create_teacher(create_binary_probabilities([0.9, 0.8, 0.7]))) == {}


def test_verips_matches_worked_example():
    verifier_probabilities = np.eye(2)[[0, 0, 0, 1]]
    teacher = create_teacher(create_binary_probabilities([0.97, 0.94, 0.02, 0.01]))
    assert select_classes_by_row(Verips(), teacher) == {0: 0, 2: 1, 3: 1}
    teacher = replace(teacher, predict_with_verifier=lambda rows: verifier_probabilities[rows])
    assert select_classes_by_row(Verips(), teacher) == {0: 0, 3: 1}


def test_nest_matches_worked_example():
    teacher = create_teacher(create_binary_probabilities([0.95, 0.02, 0.85, 0.9, 0.7]), labelled_rows=[3, 4])
    assert Nest(neighbor_count=2).compute_divergence(teacher, np.arange(3)) == approximate([0.1757, 2.6692, 0.0450])
    assert select_classes_by_row(Nest(neighbor_count=2, items_per_label=1), teacher) == {0: 0}


@pytest.fixture
def oracle_outputs(blobs):
    """Return the true classes of a pool, and the probabilities and features of a model that predicts them exactly."""
    rng = np.random.default_rng(1)
    true_classes = rng.integers(10, size=600)
    confidence = rng.uniform(0.96, 0.999, (600, 1))
    return (
        true_classes,
        np.eye(10)[true_classes] * confidence + (1 - confidence) / 10,
        blobs.create_feature_set(true_classes, noise=0.05).features,
    )


@pytest.mark.parametrize("selector", SELECTORS, ids=get_selector_name)
def test_selector_maps_subsample_indices_to_pool_rows(selector, oracle_outputs, monkeypatch):
    monkeypatch.setattr(pseudo_labels, "MAX_SUBSAMPLE_SIZE", 200)
    true_classes, probabilities, features = oracle_outputs
    classes_by_row = select_classes_by_row(selector, create_teacher(probabilities, features, range(0, 600, 7)))
    assert 20 <= len(classes_by_row) <= 200
    assert max(classes_by_row) > 400
    assert all(true_classes[row] == class_index and row % 7 for row, class_index in classes_by_row.items())


@pytest.mark.parametrize("selector", [Hast(), Nest(items_per_label=2), Verips()], ids=get_selector_name)
def test_selector_is_invariant_to_pool_order(selector, oracle_outputs):
    _, probabilities, features = oracle_outputs
    order = np.random.default_rng(2).permutation(600)
    shuffled_classes_by_row = select_classes_by_row(
        selector, create_teacher(probabilities[order], features[order], np.argsort(order)[:80])
    )
    expected = select_classes_by_row(selector, create_teacher(probabilities, features, range(80)))
    assert expected
    assert {order[row]: class_index for row, class_index in shuffled_classes_by_row.items()} == expected


@pytest.mark.parametrize("selector", SELECTORS, ids=get_selector_name)
@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(row_count=st.integers(1, 40), class_count=st.integers(2, 5), seed=st.integers(0, 999))
def test_selector_returns_distinct_unlabelled_rows_with_positive_weights(selector, row_count, class_count, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.1] * class_count, row_count)
    teacher = create_teacher(
        probabilities, rng.integers(-1, 2, (row_count, 2)), rng.permutation(row_count)[: rng.integers(row_count + 1)]
    )
    merged_targets, weights = run_selector(selector, teacher).merge_with_labels(teacher.targets)
    assert len(set(merged_targets.rows)) == len(merged_targets) == len(weights)
    assert (merged_targets.classes == probabilities[merged_targets.rows].argmax(axis=1)).all()
    assert (weights > 0).all()
    assert weights.sum() == approximate(len(weights))
