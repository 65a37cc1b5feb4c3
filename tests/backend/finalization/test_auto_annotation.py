import pytest

from backend.domain.errors import UserError
from backend.domain.project import HoldoutStatus
from backend.evaluation.holdout import HoldoutSampler
from backend.services.finalization import accept_predictions, undo_acceptance
from tests.backend.fakes.label_studio import PROJECT_ID
from tests.backend.fakes.sample_data import create_label_config, create_result, create_task_data, get_selected_classes

MAX_ERROR = 0.3
SAMPLE_COUNT = 40


@pytest.fixture
def waiting_ids(trained_server, label_studio):
    """The unanswered tasks, after a further import and correct answers to `SAMPLE_COUNT` holdout samples."""
    server = trained_server
    label_studio.import_tasks(create_task_data(SAMPLE_COUNT - 8, first_number=100))
    server.run_for(0.5)
    task_id_by_key = {key: task_id for task_id, key in server.get_task_keys().items() if task_id > 10}
    sampler = HoldoutSampler(server.project.created_at)
    for key in sampler.draw_samples(task_id_by_key, SAMPLE_COUNT):
        label_studio.annotate(task_id_by_key.pop(key))
    server.database.save_holdout_statuses(PROJECT_ID, sampler.statuses)
    label_studio.requests.clear()
    return sorted(task_id_by_key.values())


def accept(server, max_error=MAX_ERROR, should_write=True, **arguments):
    return accept_predictions(server.finalization_context, PROJECT_ID, max_error, should_write, **arguments)


def test_accept_writes_only_on_request_and_its_annotations_are_not_labels(waiting_ids, trained_server, label_studio):
    report = accept(trained_server, should_write=False)
    assert (report.accepted_count, report.holdout_count) == (len(waiting_ids), SAMPLE_COUNT)
    assert (report.written_count, label_studio.writes) == (0, [])

    assert accept(trained_server).written_count == len(waiting_ids)
    for task_id in waiting_ids:
        (annotation,) = label_studio.list_annotations(task_id)
        assert get_selected_classes(annotation["result"]) == [label_studio.get_true_class(task_id)]
    assert len(trained_server.project.evaluation_hashes) == 1

    trained_server.run_for(0.5)
    progress = trained_server.status.progress
    assert (progress.model_annotated_count, progress.label_count) == (len(waiting_ids), 10 + SAMPLE_COUNT)
    with pytest.raises(UserError, match="No unlabelled task is left"):
        accept(trained_server)


def test_accept_skips_drafts_and_tasks_changed_since_planning(waiting_ids, trained_server, label_studio):
    draft_id, answered_id, edited_id, deleted_id, *unchanged_ids = waiting_ids
    label_studio.edit_task(draft_id, has_draft=True)

    def change_tasks_before_writing(outcomes, count):
        label_studio.annotate(answered_id)
        label_studio.edit_task(edited_id, data={"text": "billing text"})
        label_studio.delete_task(deleted_id)
        return outcomes

    assert accept(trained_server, track_progress=change_tasks_before_writing).written_count == len(unchanged_ids)
    assert {write.path for write in label_studio.writes} == {f"/api/tasks/{id_}/annotations/" for id_ in unchanged_ids}


def test_undo_keeps_edited_annotations_and_reactivates_samples(waiting_ids, trained_server, label_studio):
    accept(trained_server)
    assert set(trained_server.get_holdout_statuses().values()) == {HoldoutStatus.RETIRED}
    confirmed, edited, concurrently_edited = (label_studio.list_annotations(task_id)[0] for task_id in waiting_ids[:3])
    confirmed["lead_time"] = 3
    edited["result"][0]["value"] = create_result("other")[0]["value"]
    label_studio.intercept = lambda request: (
        concurrently_edited.update(lead_time=3) if request.path.startswith("/api/annotations/") else None
    )

    assert undo_acceptance(trained_server.finalization_context, PROJECT_ID) == len(waiting_ids) - 3
    assert [task_id for task_id in waiting_ids if label_studio.list_annotations(task_id)] == waiting_ids[:3]
    assert len(label_studio.tables.annotations) == 10 + SAMPLE_COUNT + 3
    assert set(trained_server.get_holdout_statuses().values()) == {HoldoutStatus.ACTIVE}


def test_accept_writes_nothing_without_holdout_samples(trained_server, label_studio):
    label_studio.requests.clear()
    report = accept(trained_server)
    assert (report.unlabelled_count, report.accepted_count, label_studio.writes) == (20, 0, [])
    assert all(each.withheld_reason for each in report.classes)


def test_accept_refuses_project_that_it_cannot_finish(trained_server, label_studio):
    required_tag = '<TextArea name="comment" toName="text" required="true"/>'
    label_studio.requests.clear()
    for changed_settings, expected_message in [
        ({"maximum_annotations": 2}, "overlap to 1"),
        ({"label_config": create_label_config(displayed_tags=required_tag)}, "does not learn comment"),
        ({"created_at": "2029-06-01T00:00:00Z"}, "not the one that was attached"),
    ]:
        label_studio.project.update(changed_settings)
        with pytest.raises(UserError, match=expected_message):
            accept(trained_server)
    with pytest.raises(UserError, match="not the one that was attached"):
        undo_acceptance(trained_server.finalization_context, PROJECT_ID)
    assert label_studio.writes == []


@pytest.mark.parametrize("max_error", [0, 0.5, float("nan")])
def test_accept_refuses_max_error_outside_range(server, max_error):
    with pytest.raises(UserError, match="--max-error must be between"):
        accept(server, max_error)
