from backend.domain.answers import Prediction
from backend.evaluation.pre_annotations import ServedPrediction, create_outcome, select_calibrated_result
from backend.simulation.dataset import create_classification_tag
from strategies.evaluation.served_calibration import Calibration, Outcome

TAG = create_classification_tag(["billing", "shipping"], is_multi_label=True)


def test_create_outcome_requires_whole_multi_label_answer():
    prediction = ServedPrediction((0,), 0.9, True, 20)
    assert create_outcome(TAG, prediction, (0,)) == Outcome(0.9, True, 20, is_correct=True)
    assert create_outcome(TAG, prediction, (0, 1)) == Outcome(0.9, True, 20, is_correct=False)
    assert create_outcome(TAG, prediction, ()) == Outcome(0.9, True, 20, is_correct=False)


def test_create_outcome_ignores_empty_prediction_and_missing_answer():
    assert create_outcome(TAG, ServedPrediction((), 0.9, True, 20), ()) is None
    assert create_outcome(TAG, ServedPrediction((0,), 0.9, True, 20), None) is None


def test_select_calibrated_result_applies_min_probability_to_calibrated_probability():
    def select_scores(is_queried, min_probability):
        prediction = Prediction((0, 1), confidence=0.85, margin=0.7)
        return [
            item.score for item in select_calibrated_result(TAG, prediction, Calibration(), is_queried, min_probability)
        ]

    assert select_scores(is_queried=False, min_probability=0.8) == [0.85]
    assert select_scores(is_queried=True, min_probability=0.8) == []
    assert select_scores(is_queried=True, min_probability=0) == [
        round(Calibration().compute_probability(0.85, True), 4)
    ]
