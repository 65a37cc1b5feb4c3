"""The actions that change a project's stored state. The project's thread acts on them, and they need no server.

Each returns a sentence for the user, or raises `UserError`.
"""

from backend.domain.errors import UserError
from backend.domain.project import Project
from backend.domain.status import ModelVersion, ProjectState
from backend.storage.data_directory import DataDirectory

# A limit on one request.
MAX_HOLDOUT_REQUEST_COUNT = 10_000


def get_attached_project(directory: DataDirectory, project_id: int) -> Project:
    if not (project := directory.database.get_project(project_id)):
        raise UserError(
            f"Project {project_id} is not attached in {directory.path}. `labelloop status` lists those that are."
        )
    return project


def pause_project(directory: DataDirectory, project_id: int) -> str:
    project = get_attached_project(directory, project_id)
    if project.state not in (ProjectState.ACTIVE, ProjectState.PAUSED):
        raise UserError(f"Project {project_id} is {project.state}, so there is nothing to pause.")
    directory.database.update_project(
        project_id, if_state=ProjectState.ACTIVE, state=ProjectState.PAUSED, reason="Someone ran `labelloop pause`."
    )
    return f"Project {project_id} is paused."


def resume_project(directory: DataDirectory, project_id: int) -> str:
    project = get_attached_project(directory, project_id)
    if project.state == ProjectState.DETACHING:
        raise UserError(
            f"Project {project_id} is being detached. Let `labelloop detach --project {project_id}` finish."
        )
    if project.state != ProjectState.ACTIVE:
        directory.database.update_project(
            project_id,
            if_state=project.state,
            state=ProjectState.ACTIVE,
            reason=None,
            claim_prediction_id=None,
            missing_since=None,
        )
    next_step = "" if directory.is_server_running() else " Start `labelloop serve` to follow it."
    return f"Project {project_id} is active.{next_step}"


def request_fine_tuning(directory: DataDirectory, project_id: int) -> str:
    project = _get_active_project(directory, project_id)
    if project.status.progress and not project.status.progress.fine_tuning.is_enabled:
        raise UserError(
            f"Project {project_id} uses the model `linear`, which is never fine-tuned. Choose another with --model, "
            "or in the ML backend's extra parameters."
        )
    directory.database.update_project(project_id, fine_tuning_request_count=project.fine_tuning_request_count + 1)
    return "Fine-tuning is requested. It needs labels of at least two classes."


def request_holdout_samples(directory: DataDirectory, project_id: int, count: int) -> str:
    if not 1 <= count <= MAX_HOLDOUT_REQUEST_COUNT:
        raise UserError(f"count must be between 1 and {MAX_HOLDOUT_REQUEST_COUNT:,}; got {count:,}.")
    project = _get_active_project(directory, project_id)
    directory.database.update_project(project_id, holdout_request_count=project.holdout_request_count + count)
    return f"The next {count:,} tasks of the queue will be random checks."


def list_pinnable_versions(directory: DataDirectory, project_id: int) -> list[ModelVersion]:
    """Return the versions whose files are kept, the oldest first."""
    get_attached_project(directory, project_id)
    paths, versions = directory.get_project_paths(project_id), directory.database.list_model_versions(project_id)
    return [version for version in versions if paths.get_version_path(version.number).is_file()]


def pin_version(directory: DataDirectory, project_id: int, number: int | None) -> str:
    """Serve version `number` until further notice, or the latest model for None."""
    if number not in [None, *(version.number for version in list_pinnable_versions(directory, project_id))]:
        raise UserError(
            f"Version {number} is not kept. `labelloop versions --project {project_id}` lists those that are."
        )
    directory.database.update_project(project_id, pinned_version=number)
    return "The latest model will be served." if number is None else f"Version {number} will be served."


def map_orphaned_value(
    directory: DataDirectory, project_id: int, value: str, class_name: str | None, tag_name: str | None = None
) -> str:
    """Count annotations that hold `value` as `class_name`, or as orphaned again for None. No annotation is changed."""
    project = get_attached_project(directory, project_id)
    progress = project.status.progress
    tag_names = {orphan.tag for orphan in progress.orphaned_values if orphan.value == value} if progress else set()
    tag_names |= {name for name, mapping in project.value_mappings.items() if value in mapping}
    if tag_name:
        tag_names &= {tag_name}
    if not progress or not tag_names:
        raise UserError(f"{value!r} is not an orphaned value of project {project_id}. `labelloop status` lists those.")
    if len(tag_names) > 1:
        raise UserError(f"{value!r} is orphaned in the tags {', '.join(sorted(tag_names))}. Choose one with --tag.")
    (tag_name,) = tag_names
    mapping = {other: name for other, name in project.value_mappings.get(tag_name, {}).items() if other != value}
    if class_name is not None:
        class_names = [count.name for count in progress.class_counts if count.tag == tag_name]
        if class_name not in class_names:
            raise UserError(f"{class_name!r} is not a class of the tag {tag_name!r}. `labelloop status` lists them.")
        mapping[value] = class_name
    directory.database.update_project(project_id, value_mappings={**project.value_mappings, tag_name: mapping})
    return f"Annotations with {value!r} now count as {repr(class_name) if class_name else 'orphaned'}."


def _get_active_project(directory: DataDirectory, project_id: int) -> Project:
    project = get_attached_project(directory, project_id)
    if project.state != ProjectState.ACTIVE:
        raise UserError(
            f"Project {project_id} is {project.state}. Run `labelloop resume --project {project_id}` first."
        )
    return project
