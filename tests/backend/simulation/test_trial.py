import pytest

from backend.domain.options import Options
from backend.jobs.messages import EmbeddingRequest, FineTuningRequest, ReferenceTrainingRequest
from backend.simulation.served_tasks import PreAnnotationCounts
from backend.simulation.trial import run_trial

LINEAR_OPTIONS = Options(encoder="fake", model="linear")


def test_run_trial_yields_one_point_for_each_label_count(dataset, context):
    points = list(run_trial(dataset, LINEAR_OPTIONS, context, [10, 20, 25], seed=0))
    assert [point.label_count for point in points] == [10, 20, 25]
    assert [sum(point.class_label_counts) for point in points] == [10, 20, 25]
    assert (points[-1].accuracy, points[-1].macro_f1, points[-1].micro_f1) == (1, 1, 1)


def test_run_trial_repeats_from_cache_without_jobs(dataset, context, executor):
    first_points = list(run_trial(dataset, LINEAR_OPTIONS, context, [10, 20], seed=0))
    executor.requests.clear()
    assert list(run_trial(dataset, LINEAR_OPTIONS, context, [10, 20], seed=0)) == first_points
    assert executor.requests == []


def test_run_trial_fine_tunes_on_schedule_and_at_budget(dataset, context, executor):
    options = Options(encoder="fake", check_share=0)
    list(run_trial(dataset, options, context, [20, 30, 40, 50, 60], seed=0))
    requests = executor.get_requests(FineTuningRequest)
    # A fifth of the 30, 50 and 60 labels is reserved for validation.
    assert [round(len(request.target_rows) / 8) for request in requests] == [3, 5, 6]
    assert not any(context.cache.get_keys(request.encoder.output_names[0]) for request in requests)
    for request in executor.get_requests(EmbeddingRequest):
        assert request.attachment == (b"weights" if request.encoders[0].run_id else b"")


def test_run_trial_does_not_train_on_unconsumed_holdout_samples(dataset, context, executor):
    options = Options(encoder="fake", check_share=0.5)
    (point,) = run_trial(dataset, options, context, [20], seed=0)
    (request,) = executor.get_requests(FineTuningRequest)
    assert point.label_count == 20
    assert len(request.target_rows) <= 10


def test_run_trial_with_paper_preset_predicts_only_required_contents(dataset, context, executor):
    options = Options(encoder="fake", preset="paper")
    points = list(run_trial(dataset, options, context, [10, 40, 50], seed=0, evaluated_counts=[40, 50]))
    sizes = [(len(request.target_rows), len(request.prediction_contents)) for request in executor.requests]
    assert sizes == [(30, 120), (40, 120 + 30), (50, 30)]
    assert executor.get_requests(ReferenceTrainingRequest)[0].class_mask.sum(axis=0).tolist() == [10, 10, 10]
    assert [(point.label_count, point.accuracy) for point in points] == [(40, 1), (50, 1)]


def test_run_trial_with_paper_preset_and_random_query_trains_only_to_evaluate(dataset, context, executor):
    options = Options(encoder="fake", preset="paper", query="random")
    list(run_trial(dataset, options, context, [40, 50], seed=0, evaluated_counts=[50]))
    assert [len(request.target_rows) for request in executor.requests] == [50]


@pytest.mark.parametrize(
    ("option_values", "expected_count"),
    [
        ({"min_probability": 0, "check_share": 0}, 30),
        ({"min_probability": 0, "check_share": 0.1}, 27),
        ({"min_probability": 0, "suggest": False}, 0),
        ({"min_probability": 1}, 0),
    ],
)
def test_run_trial_pre_fills_neither_first_batch_nor_holdout_samples(dataset, context, option_values, expected_count):
    options = LINEAR_OPTIONS.model_copy(update=option_values)
    *_, point = run_trial(dataset, options, context, [10, 20, 30, 40], seed=0)
    assert point.pre_annotations == PreAnnotationCounts(expected_count, expected_count)


def test_run_trial_pre_fills_less_when_annotator_contradicts_model(dataset, context):
    label_counts = list(range(10, 121, 10))
    (clean_point,), (noisy_point,) = (
        run_trial(dataset, LINEAR_OPTIONS, context, label_counts, 0, noise_rate, evaluated_counts=[120])
        for noise_rate in (0, 0.4)
    )
    assert clean_point.pre_annotations.correct_count == clean_point.pre_annotations.pre_filled_count > 0.7 * 120
    assert noisy_point.pre_annotations.pre_filled_count < 0.2 * 120
