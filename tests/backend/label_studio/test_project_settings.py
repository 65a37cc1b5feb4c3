import pytest

from backend.domain.project import Project, ProjectSettings
from backend.label_studio import project_settings
from backend.label_studio.own_predictions import QUEUE_VERSION
from tests.backend.fakes.clock import ManualClock
from tests.backend.fakes.label_studio import PROJECT_ID, SEQUENTIAL_SAMPLING, UNCERTAINTY_SAMPLING, FakeLabelStudio
from tests.backend.fakes.sample_data import create_task_data

UNIFORM_SAMPLING = "Uniform sampling"
ORIGINAL_SETTINGS = ProjectSettings(sampling=SEQUENTIAL_SAMPLING, model_version="original")
CLAIMED_PROJECT = Project(id=PROJECT_ID, state="active", original_settings=ORIGINAL_SETTINGS, claim_prediction_id=1)


@pytest.fixture
def label_studio():
    """A project with our settings, and one prediction of our version and of the original one."""
    label_studio = FakeLabelStudio(ManualClock())
    (task_id,) = label_studio.import_tasks(create_task_data(1))
    for model_version in (QUEUE_VERSION, "original"):
        label_studio.add_prediction(task_id, model_version)
    label_studio.project.update(sampling=UNCERTAINTY_SAMPLING, model_version=QUEUE_VERSION)
    return label_studio


@pytest.fixture
def client(label_studio):
    return label_studio.create_client()


def get_settings(label_studio):
    return label_studio.project["sampling"], label_studio.project["model_version"]


@pytest.mark.parametrize("is_accepted", [True, False])
def test_apply_settings_sets_version_even_if_sampling_is_rejected(label_studio, client, is_accepted):
    label_studio.project.update(ORIGINAL_SETTINGS)
    label_studio.accepts_uncertainty_sampling = is_accepted
    assert project_settings.apply_settings(client, PROJECT_ID) is is_accepted
    assert get_settings(label_studio) == (UNCERTAINTY_SAMPLING if is_accepted else SEQUENTIAL_SAMPLING, QUEUE_VERSION)


@pytest.mark.parametrize(
    ("user_changes", "expected_settings"),
    [
        ({}, (SEQUENTIAL_SAMPLING, "original")),
        ({"sampling": UNIFORM_SAMPLING}, (UNIFORM_SAMPLING, "original")),
        ({"model_version": "other"}, (SEQUENTIAL_SAMPLING, "other")),
        ({"sampling": UNIFORM_SAMPLING, "model_version": "other"}, (UNIFORM_SAMPLING, "other")),
    ],
)
def test_original_and_restored_settings_keep_user_changes(label_studio, client, user_changes, expected_settings):
    label_studio.project.update(user_changes)
    remote = client.get_project(PROJECT_ID)
    original = project_settings.get_original_settings(CLAIMED_PROJECT, remote)
    assert (original.sampling, original.model_version) == expected_settings
    assert (project_settings.describe_user_change(CLAIMED_PROJECT, remote) is None) == (not user_changes)

    project_settings.restore_settings(client, ORIGINAL_SETTINGS, remote)
    assert get_settings(label_studio) == expected_settings


def test_restore_settings_clears_version_if_original_was_deleted(label_studio, client):
    label_studio.delete_model_version("original")
    project_settings.restore_settings(client, ORIGINAL_SETTINGS, client.get_project(PROJECT_ID))
    assert get_settings(label_studio) == (SEQUENTIAL_SAMPLING, "")


def test_was_cleared_by_deletion_distinguishes_user_change(label_studio, client):
    label_studio.project["model_version"] = None
    remote = client.get_project(PROJECT_ID)
    assert not project_settings.was_cleared_by_deletion(client, CLAIMED_PROJECT, remote)

    label_studio.tables.predictions[1]["model_version"] = "other"
    assert project_settings.was_cleared_by_deletion(client, CLAIMED_PROJECT, remote)
    del label_studio.tables.predictions[1]
    assert project_settings.was_cleared_by_deletion(client, CLAIMED_PROJECT, remote)
