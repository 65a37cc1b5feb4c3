"""Accuracy, F1, precision and recall, compared with scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from backend.annotation_types.classification.control_tag import ClassificationTag
from backend.domain.answers import Prediction
from backend.evaluation.accuracy import estimate_proportion, evaluate_answers, evaluate_predictions
from strategies.classification.targets import decode_multi_hot

CLASS_NAMES = ("a", "b", "c", "d")
ROW_COUNT = 80
# Proportions are rounded to four decimals.
TOLERANCE = 1e-4


def create_tag(name="label", is_multi_label=False):
    values = tuple((class_name,) for class_name in CLASS_NAMES)
    return ClassificationTag("choices", name, "text", is_multi_label, values, CLASS_NAMES)


def create_class_masks(is_multi_label):
    """Return correlated predicted and expected class masks. The last class is predicted, but never expected."""
    rng = np.random.default_rng(0)
    expected_scores = rng.random((ROW_COUNT, len(CLASS_NAMES))) * [1, 0.8, 0.7, 0]
    predicted_scores = expected_scores + rng.normal(scale=0.3, size=expected_scores.shape)
    return [
        scores >= (0.5 if is_multi_label else scores.max(axis=1, keepdims=True))
        for scores in (predicted_scores, expected_scores)
    ]


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_evaluate_answers_matches_scikit_learn(is_multi_label):
    predicted_mask, expected_mask = create_class_masks(is_multi_label)
    assert predicted_mask[:, -1].any()
    evaluation = evaluate_answers(
        create_tag(is_multi_label=is_multi_label),
        list(map(decode_multi_hot, predicted_mask)),
        list(map(decode_multi_hot, expected_mask)),
    )
    assert evaluation.accuracy.value == pytest.approx(accuracy_score(expected_mask, predicted_mask))
    assert evaluation.micro_f1 == pytest.approx(f1_score(expected_mask, predicted_mask, average="micro"))
    expected_macro_f1 = f1_score(expected_mask, predicted_mask, labels=[0, 1, 2], average="macro")
    assert evaluation.macro_f1 == pytest.approx(expected_macro_f1)


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_evaluate_predictions_matches_scikit_learn_by_class(is_multi_label):
    predicted_mask, expected_mask = create_class_masks(is_multi_label)
    predictions = {key: (Prediction(decode_multi_hot(row), 1, 1),) for key, row in enumerate(predicted_mask)}
    labels = {key: (decode_multi_hot(row),) for key, row in enumerate(expected_mask)}
    (tag_accuracy,) = evaluate_predictions([create_tag(is_multi_label=is_multi_label)], predictions, labels).tags
    precisions, recalls, _, counts = precision_recall_fscore_support(
        expected_mask, predicted_mask, average=None, zero_division=0
    )
    assert [row.precision.value for row in tag_accuracy.classes] == pytest.approx(precisions.tolist(), abs=TOLERANCE)
    assert [row.recall.value for row in tag_accuracy.classes] == pytest.approx([*recalls[:-1], None], abs=TOLERANCE)
    assert [row.recall.sample_size for row in tag_accuracy.classes] == counts.tolist()


def test_evaluate_answers_counts_missing_prediction_as_incorrect():
    evaluation = evaluate_answers(create_tag(is_multi_label=True), [None, (), None], [(), (), (1,)])
    assert evaluation.is_correct == [False, True, False]


def test_evaluate_answers_accepts_empty_input():
    evaluation = evaluate_answers(create_tag(), [], [])
    assert (evaluation.accuracy.value, evaluation.macro_f1, evaluation.micro_f1) == (None, 0, 0)


def test_evaluate_predictions_requires_every_labelled_tag_to_be_correct():
    labels = {1: ((0,), (1,)), 2: ((0,), (2,)), 3: ((0,), None), 4: ((3,), (3,))}
    predictions = dict.fromkeys([1, 2, 3], (Prediction((0,), 1, 1), Prediction((1,), 1, 1)))
    accuracy = evaluate_predictions([create_tag("first"), create_tag("second")], predictions, labels)
    assert (accuracy.value, accuracy.sample_size) == (pytest.approx(2 / 3, abs=TOLERANCE), 3)
    assert [(row.tag, row.value, row.sample_size) for row in accuracy.tags] == [("first", 1, 3), ("second", 0.5, 2)]


def test_estimate_proportion_returns_clopper_pearson_interval():
    assert estimate_proportion(9, 10).format_interval() == "90.0% (55.5% to 99.7%, of 10)"
