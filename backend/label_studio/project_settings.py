"""The two project settings that labelloop changes: applying them, detecting users' changes, and restoring them."""

from backend.domain.project import Project, ProjectSettings
from backend.label_studio.client import LabelStudioClient
from backend.label_studio.errors import ForbiddenError, RejectedError
from backend.label_studio.own_predictions import QUEUE_VERSION
from backend.label_studio.schemas import RemoteProject

UNCERTAINTY_SAMPLING = "Uncertainty sampling"


def get_original_settings(project: Project, remote: RemoteProject) -> ProjectSettings:
    """Return the settings to restore: the current ones, or the stored ones where ours are applied already."""
    stored = project.original_settings or ProjectSettings()
    has_own_sampling = remote.sampling in (None, UNCERTAINTY_SAMPLING)
    has_own_version = remote.model_version in (None, "", QUEUE_VERSION)
    return ProjectSettings(
        sampling=(has_own_sampling and stored.sampling) or remote.sampling,
        model_version=(stored.model_version or "") if has_own_version else remote.model_version,
    )


def apply_settings(client: LabelStudioClient, project_id: int) -> bool:
    """Make the project serve our queue, and return whether Label Studio accepted uncertainty sampling.

    Label Studio rejects the model version until it has a prediction.
    """
    settings = ProjectSettings(sampling=UNCERTAINTY_SAMPLING, model_version=QUEUE_VERSION)
    try:
        applied = client.update_project_settings(project_id, settings)
    except RejectedError, ForbiddenError:
        applied = client.update_project_settings(project_id, ProjectSettings(model_version=QUEUE_VERSION))
    return applied.sampling == UNCERTAINTY_SAMPLING


def restore_settings(client: LabelStudioClient, original: ProjectSettings, remote: RemoteProject) -> None:
    """Restore each setting that still has our value. One that a user has changed since is left as it is."""
    settings = ProjectSettings(
        sampling=original.sampling if remote.sampling == UNCERTAINTY_SAMPLING else None,
        model_version=original.model_version if remote.model_version == QUEUE_VERSION else None,
    )
    if settings == ProjectSettings():
        return
    try:
        client.update_project_settings(remote.id, settings)
    except RejectedError:
        # The original model version has been deleted.
        client.update_project_settings(remote.id, ProjectSettings(sampling=settings.sampling, model_version=""))


def controls_sampling(project: Project) -> bool:
    """Return whether Label Studio has let labelloop set the sampling of `project`."""
    return bool(project.original_settings and project.original_settings.sampling)


def was_cleared_by_deletion(client: LabelStudioClient, project: Project, remote: RemoteProject) -> bool:
    """Return whether Label Studio itself cleared the model version, because our predictions were deleted."""
    if remote.model_version or not remote.show_collab_predictions or _is_sampling_changed(project, remote):
        return False
    prediction = client.get_prediction(project.claim_prediction_id or 0)
    return not prediction or prediction.model_version != QUEUE_VERSION


def describe_user_change(project: Project, remote: RemoteProject) -> str | None:
    """Return a sentence on the setting that a user has changed since labelloop applied its own, if any."""
    if _is_sampling_changed(project, remote):
        return f"Someone changed the project's sampling to {remote.sampling!r}."
    if remote.model_version == QUEUE_VERSION:
        return None
    if not remote.show_collab_predictions:
        return "Someone switched off pre-labelling for the project."
    return f"Someone changed the project's pre-labelling version to {remote.model_version or 'none'!r}."


def _is_sampling_changed(project: Project, remote: RemoteProject) -> bool:
    return controls_sampling(project) and remote.sampling != UNCERTAINTY_SAMPLING
