"""The round that the live loop and `simulate` share, on synthetic embeddings."""

import contextlib

import numpy as np
import pytest

from backend.annotation_types.project_learner import ProjectLearner
from backend.annotation_types.registry import parse_label_config
from backend.domain.encoders import EncoderSpec
from backend.domain.keys import FieldKey
from backend.domain.options import Options
from backend.domain.project import HoldoutStatus
from backend.evaluation.active_round import QueryPlan, run_active_round
from backend.evaluation.holdout import HoldoutSampler
from backend.features.embedding_store import EmbeddingStore
from backend.storage.embedding_cache import EmbeddingCache

CONFIG = parse_label_config(
    '<View><Text name="t" value="$text"/><Choices name="c" toName="t">'
    '<Choice value="a"/><Choice value="b"/><Choice value="c"/></Choices></View>'
)
ENCODER = EncoderSpec(kind="text", name="synthetic", cache_name="synthetic")
CLASS_COUNT = 3
DIMENSION_COUNT = 16
KEYS = np.random.default_rng(0).integers(2**63, size=90).tolist()
TRUE_LABELS = {key: ((index % CLASS_COUNT,),) for index, key in enumerate(KEYS)}
TRAINING_KEYS, SAMPLE_KEYS, UNLABELLED_KEYS = KEYS[:12], KEYS[12:18], frozenset(KEYS[18:])
LABELS = {key: TRUE_LABELS[key] for key in TRAINING_KEYS + SAMPLE_KEYS}


def create_learner(store):
    return ProjectLearner(CONFIG, store, [ENCODER], Options(model="linear"))


def create_sampler():
    return HoldoutSampler(seed=0, statuses=dict.fromkeys(SAMPLE_KEYS, HoldoutStatus.ACTIVE))


def predict_all(store, active_round):
    """Return the class probabilities of each of `KEYS`."""
    predictions = active_round.learned.model.predict(store.get_embeddings, KEYS)
    return np.array([prediction.class_probabilities for (prediction,) in predictions.values()])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Yield embeddings with one Gaussian cluster for each class, centred on the embedding of its name."""
    rng = np.random.default_rng(1)
    with contextlib.closing(EmbeddingCache(tmp_path_factory.mktemp("cache") / "embeddings.sqlite")) as cache:
        store = EmbeddingStore(cache, lambda key, _: FieldKey(key), ["text"])
        class_name_keys = list(create_learner(store).features.reference_texts)
        for output_name in ENCODER.output_names:
            centres = rng.standard_normal((CLASS_COUNT, DIMENSION_COUNT))
            noise = rng.standard_normal((len(KEYS), DIMENSION_COUNT))
            cache.add_embeddings(output_name, KEYS, centres[np.arange(len(KEYS)) % CLASS_COUNT] + 0.7 * noise)
            cache.add_embeddings(output_name, class_name_keys, centres)
        yield store


def run_round(store, plan, sampler=None, labels=LABELS, **arguments):
    sampler = sampler or create_sampler()
    return run_active_round(create_learner(store), sampler, labels, UNLABELLED_KEYS, plan, seed=3, **arguments)


def test_run_active_round_is_deterministic_for_any_label_order(store):
    plan = QueryPlan(ranking_size=10, selected_count=5, new_sample_count=3)
    first_round = run_round(store, plan)
    second_round = run_round(store, plan, labels=dict(reversed(LABELS.items())))
    assert len(first_round.ranking) >= 5
    assert first_round.ranking == second_round.ranking
    assert first_round.pending_sample_keys == second_round.pending_sample_keys
    np.testing.assert_array_equal(predict_all(store, first_round), predict_all(store, second_round))


def test_run_active_round_is_independent_of_holdout_labels(store):
    plan = QueryPlan(ranking_size=10)
    original_round = run_round(store, plan)
    relabelled_round = run_round(store, plan, labels=LABELS | dict.fromkeys(SAMPLE_KEYS, ((0,),)))
    assert original_round.learned.model.training_keys == set(TRAINING_KEYS)
    assert original_round.ranking == relabelled_round.ranking
    probabilities = predict_all(store, original_round)
    np.testing.assert_array_equal(probabilities, predict_all(store, relabelled_round))
    assert np.mean(probabilities.argmax(axis=1) == np.arange(len(KEYS)) % CLASS_COUNT) > 0.9


def test_run_active_round_trains_on_no_active_sample_across_rounds(store):
    learner, sampler, labels = create_learner(store), HoldoutSampler(seed=0), {}
    plan = QueryPlan(ranking_size=12, selected_count=8, new_sample_count=4)
    for seed in range(5):
        active_keys = sampler.filter_active(labels.keys())
        active_round = run_active_round(learner, sampler, labels, set(KEYS) - labels.keys(), plan, seed)
        assert active_round.learned.model.training_keys == labels.keys() - active_keys
        queued_keys = active_round.pending_sample_keys + active_round.ranking[: plan.selected_count]
        assert len(set(queued_keys) - labels.keys()) == plan.selected_count + plan.new_sample_count
        labels |= {key: TRUE_LABELS[key] for key in queued_keys}
    assert set(sampler.statuses.values()) == {HoldoutStatus.ACTIVE, HoldoutStatus.CONSUMED}


def test_run_active_round_consumes_no_sample_if_none_is_selected(store):
    sampler = create_sampler()
    active_round = run_round(store, QueryPlan(ranking_size=len(UNLABELLED_KEYS)), sampler)
    assert set(active_round.ranking) == UNLABELLED_KEYS
    assert sampler.statuses == create_sampler().statuses


def test_run_active_round_draws_no_unreadable_task(store):
    readable_keys = set(KEYS[-2:])
    plan = QueryPlan(ranking_size=5, new_sample_count=5)
    active_round = run_round(store, plan, unreadable_keys=UNLABELLED_KEYS - readable_keys)
    assert set(active_round.pending_sample_keys) == readable_keys


def test_run_active_round_draws_nothing_before_first_embedding(store):
    sampler, plan = HoldoutSampler(seed=0), QueryPlan(ranking_size=2, new_sample_count=2)
    assert run_active_round(create_learner(store), sampler, {}, {1, 2, 3}, plan, seed=0) is None
    assert sampler.statuses == {}
