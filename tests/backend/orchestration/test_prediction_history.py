"""The calibration of the live loop's pre-annotations on the tasks that it has served."""

import pytest

from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import CLASS_NAMES, create_label_config, create_task_data, get_selected_classes


def get_stored_predictions(server):
    """Return the stored prediction of each task that has one, by task id."""
    prediction_by_key = {each.key: each for each in server.database.list_served_predictions(PROJECT_ID)}
    return {id_: prediction_by_key[key] for id_, key in server.get_task_keys().items() if key in prediction_by_key}


def get_queue_results(label_studio):
    return {task_id: label_studio.get_pre_annotation(task_id) for task_id in label_studio.get_queue()}


def annotate_incorrectly(label_studio, task_id):
    (wrong_class,) = set(CLASS_NAMES) - {label_studio.get_true_class(task_id)}
    label_studio.annotate(task_id, wrong_class)


def test_prediction_is_stored_when_it_is_not_displayed(trained_server, label_studio):
    trained_server.start(suggest=False)
    trained_server.answer_queue(1)
    stored = get_stored_predictions(trained_server)
    for task_id in label_studio.get_queue():
        assert label_studio.get_pre_annotation(task_id) == []
        assert stored[task_id].result[0].value == {"choices": [label_studio.get_true_class(task_id)]}
        assert stored[task_id].label_count == 11


def test_prediction_is_not_updated_after_its_task_is_answered(server, label_studio):
    for task_id in label_studio.import_tasks(create_task_data(15) * 2)[:6]:
        label_studio.annotate(task_id)
    server.start()
    task_id = label_studio.get_queue()[0]
    expected = get_stored_predictions(server)[task_id]
    assert (expected.is_queried, expected.label_count) == (True, 6)

    annotate_incorrectly(label_studio, task_id)
    server.run_for()
    server.answer_queue(3)
    assert get_stored_predictions(server)[task_id] == expected


def test_only_head_of_queue_is_stored_as_queried(trained_server, label_studio):
    trained_server.start()
    stored = get_stored_predictions(trained_server)
    assert [stored[task_id].is_queried for task_id in label_studio.get_queue()] == [True] * 10 + [False] * 10


@pytest.mark.parametrize(("min_probability", "expected_count"), [(0.75, 0), (0, 10)])
def test_contradicted_predictions_stop_pre_filling_also_after_restart(
    trained_server, label_studio, min_probability, expected_count
):
    # The pinned model keeps its confidence, so only the calibration can change what is pre-filled.
    trained_server.database.update_project(PROJECT_ID, pinned_version=1)
    trained_server.start(min_probability=min_probability)
    assert all(get_queue_results(label_studio).values())

    for task_id in label_studio.get_queue()[:10]:
        annotate_incorrectly(label_studio, task_id)
    trained_server.run_for()
    results = get_queue_results(label_studio)
    assert sum(map(bool, results.values())) == expected_count

    trained_server.start()
    assert get_queue_results(label_studio) == results


def test_duplicate_of_answered_task_is_pre_filled_at_any_min_probability(server, label_studio):
    label_studio.import_tasks(create_task_data(4) * 2)
    label_studio.annotate(1)
    server.start(min_probability=1)
    pre_filled = {
        id_: get_selected_classes(result) for id_, result in get_queue_results(label_studio).items() if result
    }
    assert pre_filled == {5: [label_studio.get_true_class(1)]}


def test_stored_prediction_of_removed_class_is_ignored(trained_server, label_studio):
    trained_server.answer_queue(4)
    label_studio.project["label_config"] = create_label_config(["billing", "returns"])
    trained_server.check_settings()
    assert "shipping" not in str(get_queue_results(label_studio))
    assert trained_server.status.progress.round_count


def test_delete_project_data_deletes_stored_predictions(trained_server):
    assert trained_server.database.list_served_predictions(PROJECT_ID)
    trained_server.database.delete_project_data(PROJECT_ID)
    assert trained_server.database.list_served_predictions(PROJECT_ID) == []
