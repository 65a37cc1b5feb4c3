import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backend.domain.tasks import ResultItem
from backend.label_studio.errors import RejectedError, UnavailableError
from backend.label_studio.own_predictions import QUEUE_VERSION, OwnPredictionIndex
from backend.label_studio.queue_publisher import QueuePublisher
from tests.backend.fakes.clock import ManualClock
from tests.backend.fakes.label_studio import PROJECT_ID, FakeLabelStudio, create_error_response
from tests.backend.fakes.sample_data import create_result, create_task_data, get_selected_classes

TASK_IDS = range(1, 7)


class PublishedProject:
    """A project with a publisher, for which it is also the `PreAnnotationSource`."""

    def __init__(self):
        self.label_studio = FakeLabelStudio(ManualClock())
        self.label_studio.import_tasks(create_task_data(len(TASK_IDS)))
        client = self.label_studio.create_client()
        self.predictions = OwnPredictionIndex(client, PROJECT_ID)
        self.publisher = QueuePublisher(client, PROJECT_ID, self.predictions, self)
        self.predicted_class, self.score = "billing", 0.9
        self.published_ids = []

    def get_pre_annotations(self, task_ids):
        return [(ResultItem(**create_result(self.predicted_class)[0], score=self.score),)] * len(task_ids)

    def record_publication(self, task_id):
        self.published_ids.append(task_id)

    def publish_head(self, *task_ids):
        """Publish a head, and return the method and the task id of each write."""
        self.label_studio.requests.clear()
        self.publisher.publish_head(task_ids, TASK_IDS)
        return [(write.method, write.body["task"]) for write in self.label_studio.writes]


@pytest.fixture
def project():
    return PublishedProject()


def test_publish_head_writes_first_task_first_and_edits_in_place(project):
    assert project.publish_head(3, 1) == [("POST", 3), ("POST", 1)]
    assert project.publish_head(1, 2) == [("PATCH", 1), ("POST", 2)]
    assert project.label_studio.get_queue() == [1, 2, 3]


def test_publish_head_does_not_write_tasks_that_already_lead_queue(project):
    project.publish_head(1, 2, 3)
    assert project.publish_head(1, 2, 3) == []
    assert project.publish_head(4, 1, 2) == [("POST", 4)]


def test_refresh_pre_annotations_writes_only_changed_values_up_to_limit(project):
    project.publish_head(1, 2, 3)
    project.label_studio.requests.clear()
    project.score = 0.7
    assert project.publisher.refresh_pre_annotations([1, 2, 3], max_write_count=2)
    assert project.label_studio.requests == []

    project.predicted_class = "shipping"
    assert not project.publisher.refresh_pre_annotations([1, 2, 3], max_write_count=2)
    classes = [get_selected_classes(project.label_studio.get_pre_annotation(task_id)) for task_id in (1, 2, 3)]
    assert (classes, project.label_studio.get_queue()) == ([["shipping"], ["shipping"], ["billing"]], [1, 2, 3])


def test_publish_head_skips_deleted_tasks(project):
    project.publish_head(1, 2)
    project.published_ids.clear()
    for task_id in (2, 3):
        project.label_studio.delete_task(task_id)
    project.publish_head(2, 3, 4)
    assert (project.label_studio.get_queue(), project.published_ids) == ([4, 1], [4])


def test_publish_head_raises_rejection_for_existing_task(project):
    project.label_studio.intercept = lambda request: create_error_response(400) if request.method == "POST" else None
    with pytest.raises(RejectedError):
        project.publish_head(1)


def test_publish_head_moves_every_prediction_of_task(project):
    for score in (0.1, 0.2):
        project.label_studio.add_prediction(1, QUEUE_VERSION, score=score)
    project.predictions.reload([1])
    project.publisher.move_to_tail([1])
    project.publish_head(2)
    assert project.label_studio.get_queue() == [2, 1]


def test_publish_head_keeps_completed_writes_after_failure(project):
    project.label_studio.intercept = lambda request: create_error_response(500) if request.body["task"] == 2 else None
    with pytest.raises(UnavailableError):
        project.publish_head(1, 2, 3)

    project.label_studio.intercept = lambda request: None
    project.publish_head(1, 2, 3)
    assert [row["task"] for row in project.label_studio.list_predictions()] == project.label_studio.get_queue()
    assert project.label_studio.get_queue() == [1, 2, 3]


@pytest.mark.parametrize("foreign_task_id", [1, 5])
def test_publish_head_does_not_edit_foreign_prediction_with_reused_id(project, foreign_task_id):
    label_studio = project.label_studio
    backup = label_studio.create_backup()
    project.publish_head(1, 2)
    label_studio.restore_backup(backup)
    reused_id = label_studio.add_prediction(foreign_task_id, "other")
    assert project.predictions.queue_entries[1].prediction_ids == (reused_id,)

    assert project.publish_head(2, 1, 3) == [("POST", 2), ("POST", 1), ("POST", 3)]
    assert project.predictions.is_stale


def test_clear_pre_annotations_does_not_edit_foreign_prediction_with_reused_id(project):
    project.predictions.predict_reply_ids[1] = (project.label_studio.add_prediction(1, "other", create_result("a")),)
    project.publisher.clear_pre_annotations([1])
    assert project.label_studio.writes == []


OPERATIONS = st.tuples(
    st.sampled_from(["head", "reserve", "tail"]), st.lists(st.sampled_from(TASK_IDS), unique=True, max_size=3)
)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(OPERATIONS, max_size=5))
def test_published_order_matches_list_model(operations):
    project, expected_front, expected_tail = PublishedProject(), [], []
    for section, task_ids in operations:
        other_front_ids = [task_id for task_id in expected_front if task_id not in task_ids]
        if section == "tail":
            project.publisher.move_to_tail(task_ids)
            expected_front, expected_tail = other_front_ids, list(dict.fromkeys(expected_tail + task_ids))
        elif section == "head":
            # A task in the tail that already leads the queue stays there until `extend_reserve` moves it.
            head = [task_id for task_id in task_ids if task_id not in expected_tail]
            project.publish_head(*head)
            expected_front = head + other_front_ids
        else:
            project.publisher.extend_reserve(task_ids)
            expected_front = other_front_ids + task_ids
        expected_tail = [task_id for task_id in expected_tail if task_id not in expected_front]

        assert project.label_studio.get_queue() == expected_front + expected_tail
        assert project.publisher.get_queue(TASK_IDS) == expected_front + expected_tail
    assert sorted(row["task"] for row in project.label_studio.list_predictions()) == sorted(
        expected_front + expected_tail
    )
    assert all(0 <= row["score"] <= 1 for row in project.label_studio.list_predictions())
