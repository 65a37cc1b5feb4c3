"""The figure "Suggestions accepted", and empty answers. Results have the shapes that Label Studio 1.23 submits."""

import copy
from dataclasses import dataclass

import pytest

from backend.cli.status_view import format_status
from backend.services.status_report import get_status
from tests.backend.fakes.sample_data import create_label_config, create_result, create_task_data

TASK_ID = 11
CORRECT_CLASS, OTHER_CLASS = "billing", "shipping"


@dataclass
class OpenTask:
    """A task in the labelling screen, with the prediction as it was when the task was opened."""

    label_studio: object
    prediction: dict
    opened_at: float

    def submit(self, result):
        now = self.label_studio.clock.time()
        fields = {"parent_prediction": self.prediction["id"], "created_at": now, "updated_at": now}
        return self.label_studio.annotate(TASK_ID, result=result, lead_time=now - self.opened_at, **fields)

    def keep(self):
        return self.submit(self.prediction["result"])

    def change(self):
        return self.submit([{**self.prediction["result"][0], "value": {"choices": [OTHER_CLASS]}}])

    def untick(self):
        return self.submit([])

    def tick_correct_class(self):
        return self.submit([{**create_result(CORRECT_CLASS)[0], "id": "k9Wr7wUFl1"}])

    def tick_other_class(self):
        return self.submit([{**create_result(OTHER_CLASS)[0], "id": "cxi9vtxfjG"}])


def open_task(server, delay_seconds=5):
    label_studio = server.label_studio
    server.clock.advance(delay_seconds)
    (prediction,) = (row for row in label_studio.list_predictions() if row["task"] == TASK_ID)
    task = OpenTask(label_studio, copy.deepcopy(prediction), server.clock.time())
    server.clock.advance(0.1)
    return task


def get_acceptance(server):
    server.check_settings()
    displayed = server.status.quality.agreement.displayed
    return displayed.value, displayed.sample_size


@pytest.mark.parametrize("is_withdrawn", [False, True])
@pytest.mark.parametrize(
    ("action", "expected_value"),
    [("keep", 1), ("change", 0), ("untick", 0), ("tick_correct_class", 1), ("tick_other_class", 0)],
)
def test_outcome_is_about_the_displayed_suggestion(trained_server, label_studio, action, expected_value, is_withdrawn):
    task = open_task(trained_server)
    trained_server.start(suggest=not is_withdrawn)
    assert bool(label_studio.get_pre_annotation(TASK_ID)) is not is_withdrawn
    getattr(task, action)()
    assert get_acceptance(trained_server) == (expected_value, 1)


@pytest.mark.parametrize("loading_seconds", [0, 2])
def test_suggestion_written_after_the_fetch_is_not_counted(trained_server, label_studio, loading_seconds):
    trained_server.start(suggest=False)
    task = open_task(trained_server)
    task.opened_at += loading_seconds
    trained_server.start(suggest=True)
    trained_server.clock.advance(5)
    assert label_studio.get_pre_annotation(TASK_ID)
    task.tick_correct_class()
    assert get_acceptance(trained_server) == (None, 0)


def test_item_id_identifies_a_suggestion_written_just_before_the_fetch(trained_server):
    open_task(trained_server, delay_seconds=0).change()
    assert get_acceptance(trained_server) == (0, 1)


def test_outcome_survives_corrections_deletions_and_restarts(trained_server, label_studio):
    annotation_id = open_task(trained_server).keep()
    assert get_acceptance(trained_server) == (1, 1)

    label_studio.tables.annotations[annotation_id]["result"] = create_result(OTHER_CLASS)
    label_studio.edit_task(TASK_ID)
    assert get_acceptance(trained_server) == (1, 1)

    label_studio.delete_model_version("labelloop-queue")
    trained_server.start()
    assert get_acceptance(trained_server) == (1, 1)


def test_answer_corrected_before_it_was_read_is_not_counted(trained_server, label_studio):
    label_studio.tables.annotations[open_task(trained_server).change()]["updated_at"] += 30
    assert get_acceptance(trained_server) == (None, 0)


def test_api_client_is_counted_by_parent_prediction(trained_server, label_studio):
    label_studio.annotate(TASK_ID, lead_time=None, parent_prediction=open_task(trained_server).prediction["id"])
    label_studio.annotate(TASK_ID + 1, lead_time=None)
    assert get_acceptance(trained_server) == (1, 1)


@pytest.mark.parametrize("origin", ["imported", "default"])
def test_copies_and_defaults_are_not_counted(server, label_studio, origin):
    label_studio.import_tasks(create_task_data(12))
    if origin == "imported":
        label_studio.add_prediction(TASK_ID, "tagger", create_result(CORRECT_CLASS))
        label_studio.project["model_version"] = "tagger"
    else:
        label_studio.project["label_config"] = create_label_config().replace('"billing"', '"billing" selected="true"')
    server.start()
    task = open_task(server)
    assert task.prediction["result"][0]["value"] == {"choices": [CORRECT_CLASS]}
    task.keep()
    assert get_acceptance(server) == (None, 0)
    assert server.status.progress.label_count == 1


def test_status_lists_empty_answer_until_it_is_corrected(trained_server, label_studio):
    annotation_id = open_task(trained_server).untick()
    label_studio.annotate(TASK_ID + 1, result=[], was_cancelled=True)
    trained_server.check_settings()
    status = trained_server.status.model_dump(mode="json")
    assert (status["tasks_with_empty_answers"], status["empty_answers"]) == (1, [{"task": TASK_ID, "tag": "topic"}])
    text = "\n".join(format_status(get_status(trained_server.directory)))
    assert f"/projects/1/data?task={TASK_ID} has no answer to 'topic'" in text

    label_studio.tables.annotations[annotation_id]["result"] = create_result(CORRECT_CLASS)
    label_studio.edit_task(TASK_ID)
    trained_server.check_settings()
    assert trained_server.status.progress.empty_answers == ()


def test_annotations_that_predate_a_tag_have_no_empty_answer(trained_server, label_studio):
    tone_tag = '<Choices name="tone" toName="text"><Choice value="calm"/><Choice value="angry"/></Choices>'
    label_studio.project["label_config"] = create_label_config(displayed_tags=tone_tag)
    label_studio.annotate(20, result=[*create_result("shipping"), {**create_result("calm")[0], "from_name": "tone"}])
    label_studio.annotate(15)
    trained_server.check_settings()
    assert [(each.task_id, each.tag) for each in trained_server.status.progress.empty_answers] == [(15, "tone")]
