"""A small attached project, for the tests of data safety."""

from collections import Counter

from tests.live import internals
from tests.live.label_studio_api import QUEUE_MODEL_VERSION, Project
from tests.live.sample_data import LABEL_BY_TEXT

TEXTS = list(LABEL_BY_TEXT)[:20]
# This is not Label Studio's default, so labelloop can restore it only if it has stored it.
ORIGINAL_SAMPLING = "Uniform sampling"


def create_attached_project(server, owner, label_count, texts=TEXTS, label_config=None):
    """Return a project whose first `label_count` tasks are annotated, once its queue is published."""
    project = Project(owner, texts, label_config)
    project.update_settings(sampling=ORIGINAL_SAMPLING)
    owner.annotate_tasks(project.get_tasks()[:label_count])
    internals.attach_project(server.data_directory, project.id)
    server.wait_for_queue(project, model_labels=label_count)
    return project


def get_class_counts(status):
    return +Counter({row["name"]: row["labels"] for row in status.get("classes", [])})


def get_queue_predictions(project):
    """Return labelloop's queue prediction for each task that has one, by task id."""
    return {
        task["id"]: prediction
        for task in project.get_tasks()
        for prediction in task["predictions"]
        if prediction["model_version"] == QUEUE_MODEL_VERSION
    }


def remove_relative_time(record):
    """Return an annotation or prediction without `created_ago`, which changes as time passes."""
    return {name: value for name, value in record.items() if name != "created_ago"}
