import numpy as np
import pytest

from strategies.evaluation.label_issues import compute_label_issue_scores


def test_compute_label_issue_scores_ranks_confident_contradiction_highest():
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.05, 0.95], [0.9, 0.1]])
    class_mask = np.array([[1, 0], [0, 1], [1, 0], [0, 0]], bool)
    assert compute_label_issue_scores(probabilities, class_mask) == pytest.approx([0, 0.6, 0.95, 0.9])
