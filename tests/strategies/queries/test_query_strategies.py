from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.classification.targets import ClassTargets
from strategies.queries import diversity, herding
from strategies.queries.query_input import QueryInput
from strategies.queries.registry import QUERY_STRATEGIES
from strategies.queries.sampling import select_class_balanced


def create_query_input(features=None, probabilities=None, labelled_rows=(), classes=None):
    row_count = len(probabilities if features is None else features)
    features = np.zeros((row_count, 1)) if features is None else np.array(features, float).reshape(row_count, -1)
    probabilities = np.full((row_count, 2), 0.5) if probabilities is None else np.array(probabilities)
    targets = ClassTargets(
        np.array(labelled_rows, int), np.array(classes or [0] * len(labelled_rows), int), probabilities.shape[1]
    )
    return QueryInput(features, probabilities, targets, targets.get_unlabelled_rows(row_count))


def run_query(strategy_name, query_input, query_size, seed=0):
    return QUERY_STRATEGIES[strategy_name](query_input, query_size, np.random.default_rng(seed)).tolist()


@pytest.mark.parametrize(
    ("strategy_name", "expected_ranking"),
    [("margin", [0, 2, 1]), ("breaking-ties", [0, 2, 1]), ("entropy", [1, 2, 0]), ("least-confidence", [2, 1, 0])],
)
def test_uncertainty_strategies_match_worked_example(strategy_name, expected_ranking):
    assert (
        run_query(
            strategy_name,
            create_query_input(probabilities=[(0.49, 0.48, 0.03), (0.44, 0.28, 0.28), (0.42, 0.38, 0.2)]),
            3,
        )
        == expected_ranking
    )


@pytest.mark.parametrize("strategy_name", ["margin", "entropy", "least-confidence", "coverage"])
def test_query_strategy_breaks_ties_by_lowest_row(strategy_name):
    assert run_query(strategy_name, create_query_input(np.zeros(40), labelled_rows=[1]), 3) == [0, 2, 3]


def test_coverage_matches_worked_example():
    coordinates = np.array([0, 1, 4, 9, 10])
    assert coordinates[run_query("coverage", create_query_input(coordinates, labelled_rows=[0]), 2)].tolist() == [10, 4]


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.integers(0, 50), min_size=2, max_size=40), st.integers(1, 6))
def test_coverage_is_independent_of_shortlist_size(coordinates, shortlist_size):
    query_input = create_query_input(coordinates, labelled_rows=[0])
    with patch.object(diversity, "SHORTLIST_SIZE", shortlist_size):
        shortlist_ranking = run_query("coverage", query_input, 20)
    assert shortlist_ranking == run_query("coverage", query_input, 20)


def test_coverage_uses_labels_from_every_block():
    coordinates = np.array([*range(300), 299.5, -5])
    assert run_query("coverage", create_query_input(coordinates, labelled_rows=range(300)), 1) == [301]


def test_representative_matches_worked_example():
    coordinates = np.array([0, 1, 5, 20, 21, 25])
    assert sorted(coordinates[run_query("representative", create_query_input(coordinates), 2)]) == [1, 21]


def test_balanced_matches_worked_example():
    probabilities = [(1, 0, 0)] * 4 + [(0.8, 0.1, 0.1), (0.2, 0.6, 0.2), (0.25, 0.25, 0.5)]

    class RecordingGenerator:
        def choice(self, candidates, query_size, replace, p):
            self.arguments = candidates.tolist(), query_size, replace, p.tolist()

    rng = RecordingGenerator()
    select_class_balanced(
        create_query_input(probabilities=probabilities, labelled_rows=range(4), classes=[0, 0, 0, 1]), 2, rng
    )
    assert rng.arguments == ([4, 5, 6], 2, False, pytest.approx([0.2692, 0.3462, 0.3846], abs=1e-4))


def test_herding_selects_from_each_unlabelled_cluster(blobs):
    true_classes = np.arange(200) % 4
    ranking = run_query(
        "herding", create_query_input(blobs.create_feature_set(true_classes, noise=0.03).features, labelled_rows=[0]), 3
    )
    assert sorted(true_classes[ranking]) == [1, 2, 3]


def test_herding_prefers_uncertain_cluster(blobs):
    true_classes = np.arange(90) % 3
    probabilities = np.array([(0.99, 0.01), (0.01, 0.99), (0.5, 0.5)])[true_classes]
    assert true_classes[
        run_query(
            "herding", create_query_input(blobs.create_feature_set(true_classes, noise=0.05).features, probabilities), 1
        )
    ] == [2]


def test_herding_supports_query_size_above_sample_sizes(blobs, monkeypatch):
    monkeypatch.setattr(herding, "CANDIDATE_SAMPLE_SIZE", 10)
    monkeypatch.setattr(herding, "REFERENCE_SAMPLE_SIZE", 20)
    assert (
        len(set(run_query("herding", create_query_input(blobs.create_feature_set(np.arange(100) % 4).features), 50)))
        == 50
    )


@pytest.mark.parametrize("strategy_name", QUERY_STRATEGIES)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(row_count=st.integers(1, 25), query_size=st.integers(1, 30), seed=st.integers(0, 999))
def test_query_strategy_returns_distinct_candidates(strategy_name, row_count, query_size, seed):
    rng = np.random.default_rng(seed)
    # Integer features produce duplicate rows and zero rows.
    features, probabilities = (
        rng.integers(-1, 2, (row_count, 2)).astype(np.float32),
        rng.dirichlet([0.1] * 3, row_count).astype(np.float32),
    )
    labelled_rows = rng.permutation(row_count)[: rng.integers(row_count)]
    targets = ClassTargets(labelled_rows, rng.integers(3, size=len(labelled_rows)), 3)
    candidates = targets.get_unlabelled_rows(row_count)[::2]
    ranking = run_query(strategy_name, QueryInput(features, probabilities, targets, candidates), query_size)
    assert len(ranking) == len(set(ranking)) == min(query_size, len(candidates))
    assert set(ranking) <= set(candidates)
