"""Claiming a project's settings, and detaching: restoring them, and deleting our predictions and our data."""

import contextlib
from collections.abc import Iterator

import structlog

from backend.domain.project import Project, ProjectSettings
from backend.domain.status import ProjectState
from backend.label_studio import project_settings
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.data_manager_view import delete_view
from backend.label_studio.errors import NotFoundError
from backend.label_studio.own_predictions import OwnPredictionIndex, filter_own_predictions
from backend.label_studio.schemas import RemoteProject
from backend.storage.data_directory import DataDirectory
from backend.storage.database import Database

# A design choice. Label Studio fails a submit whose prediction is gone and does not say which tasks are open, so
# annotators get this long to finish the tasks that they were served under our settings.
DETACH_GRACE_SECONDS = 20

log = structlog.get_logger()


def claim_project(client: LabelStudioClient, database: Database, project: Project, prediction_id: int) -> None:
    """Store the project's settings, and make it serve our queue, of which `prediction_id` is one prediction."""
    original = project_settings.get_original_settings(project, client.get_project(project.id))
    database.update_project(project.id, original_settings=original)
    if not project_settings.apply_settings(client, project.id):
        original = ProjectSettings(model_version=original.model_version)
    database.update_project(project.id, original_settings=original, claim_prediction_id=prediction_id)


def detach_project(client: LabelStudioClient, directory: DataDirectory, project: Project) -> None:
    """Restore the settings, delete our predictions and delete our data. It is safe to repeat after a crash."""
    try:
        remote = client.get_project(project.id)
    except NotFoundError:
        remote = None
    if not remote or project.created_at not in (None, remote.creation_timestamp):
        reason = (
            f"It is not at {client.url}, so nothing was restored. Either it was deleted, or LABEL_STUDIO_URL or the "
            "token is wrong; then correct that, and resume or detach it."
        )
        detach_without_restore(directory, project, reason)
        return
    if _holds_lease(client, directory, project):
        _remove_changes(client, project, remote)
    elif project.original_settings:
        reason = (
            "Another labelloop holds it, or a copy of this one, so nothing was restored. Detach it there; or if that "
            "one is gone, resume it here, let `labelloop serve` take it over, and detach it again."
        )
        detach_without_restore(directory, project, reason)
        return
    directory.delete_project_data(project.id)
    directory.database.update_project(project.id, state=ProjectState.DETACHED, created_at=None, original_settings=None)


def detach_without_restore(directory: DataDirectory, project: Project, reason: str) -> None:
    """Delete our data of a project, but keep the settings to restore, in case the project reappears."""
    directory.delete_project_data(project.id)
    created_at = project.created_at if project.original_settings else None
    directory.database.update_project(project.id, state=ProjectState.DETACHED, reason=reason, created_at=created_at)


def _holds_lease(client: LabelStudioClient, directory: DataDirectory, project: Project) -> bool:
    predictions = OwnPredictionIndex(client, project.id)
    for task in client.list_tasks(project.id):
        predictions.update_task(task.id, task.predictions)
    record = min(predictions.lease_records.values(), default=None)
    if not record or record.holder == directory.instance_id:
        return True
    # A data directory that has been moved has another inode number, and still has its claim.
    return record.holder[0] == directory.instance_id[0] and project.claim_prediction_id is not None


def _remove_changes(client: LabelStudioClient, project: Project, remote: RemoteProject) -> None:
    if project.original_settings:
        project_settings.restore_settings(client, project.original_settings, remote)
    delete_view(client, project.id)
    if project.original_settings:
        log.info("waiting for open tasks to be submitted", project=project.id, seconds=DETACH_GRACE_SECONDS)
        client.transport.clock.sleep(DETACH_GRACE_SECONDS)
    # Deleting a whole model version would lock Label Studio's database for long enough to fail a submit.
    for task_id, prediction_id in _list_own_predictions(client, project.id):
        with contextlib.suppress(NotFoundError):
            client.delete_prediction(task_id, prediction_id)


def _list_own_predictions(client: LabelStudioClient, project_id: int) -> Iterator[tuple[int, int]]:
    """Yield the task id and the id of each of our predictions, from a fresh read."""
    for task in client.list_tasks(project_id):
        for prediction in filter_own_predictions(task.predictions):
            yield task.id, prediction.id
