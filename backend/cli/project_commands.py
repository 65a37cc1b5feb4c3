"""The commands that show and change the state of projects. They work whether or not the server is running."""

import json
from typing import Annotated

from backend.cli.common_options import (
    DATA_DIRECTORY,
    Artifacts,
    AsJson,
    DataPath,
    LabelStudioUrl,
    ProjectId,
    create_client,
    create_option,
    open_data_directory,
)
from backend.cli.terminal import print_lines, print_table
from backend.domain.errors import UserError


def show_status(as_json: AsJson = False, data_path: DataPath = DATA_DIRECTORY) -> None:
    """Show each project's state, progress and last error."""
    from backend.cli.status_view import format_status
    from backend.services.status_report import get_status

    status = get_status(open_data_directory(data_path))
    print_lines([json.dumps(status.model_dump())] if as_json else format_status(status))


def pause_project(project_id: ProjectId, data_path: DataPath = DATA_DIRECTORY) -> None:
    """Stop learning and publishing. The project's settings and its current queue stay."""
    from backend.services import project_actions

    print(project_actions.pause_project(open_data_directory(data_path), project_id))


def resume_project(project_id: ProjectId, data_path: DataPath = DATA_DIRECTORY) -> None:
    """Follow a paused or detached project again, and set its sampling and pre-labelling version."""
    from backend.services import project_actions

    print(project_actions.resume_project(open_data_directory(data_path), project_id))


def detach_project(
    project_id: ProjectId, data_path: DataPath = DATA_DIRECTORY, url: LabelStudioUrl = None, artifacts: Artifacts = None
) -> None:
    """Restore the project's settings, delete labelloop's predictions, and delete its copy of the tasks."""
    from backend.domain.logging_config import configure_logging
    from backend.jobs.payload import resolve_artifact_root
    from backend.services import detachment

    configure_logging()
    directory = open_data_directory(data_path)
    artifact_root = resolve_artifact_root(artifacts, directory.path)
    print(detachment.detach_project(directory, project_id, lambda: create_client(url), artifact_root))


def request_holdout_samples(
    project_id: ProjectId,
    count: Annotated[int, create_option("count", "The number of checks.")] = 50,
    data_path: DataPath = DATA_DIRECTORY,
) -> None:
    """Put random checks next in the queue, to measure accuracy more precisely."""
    from backend.services import project_actions

    print(project_actions.request_holdout_samples(open_data_directory(data_path), project_id, count))


def request_fine_tuning(project_id: ProjectId, data_path: DataPath = DATA_DIRECTORY) -> None:
    """Request a fine-tuning run now."""
    from backend.services import project_actions

    print(project_actions.request_fine_tuning(open_data_directory(data_path), project_id))


def map_orphaned_value(
    project_id: ProjectId,
    value: Annotated[str, create_option("value", "A value that annotations hold and the label config lacks.")],
    class_name: Annotated[str | None, create_option("class", "The class that it means.")] = None,
    undo: Annotated[bool, create_option("undo", "Remove the value's mapping.")] = False,
    tag_name: Annotated[str | None, create_option("tag", "The tag's name, if several have the value.")] = None,
    data_path: DataPath = DATA_DIRECTORY,
) -> None:
    """Count the annotations that hold a renamed or removed value as a class. No annotation is changed."""
    from backend.services import project_actions

    if undo == (class_name is not None):
        raise UserError("Give either --class or --undo.")
    directory = open_data_directory(data_path)
    print_lines([project_actions.map_orphaned_value(directory, project_id, value, class_name, tag_name)])


def list_versions(project_id: ProjectId, as_json: AsJson = False, data_path: DataPath = DATA_DIRECTORY) -> None:
    """List the models that can be pinned, with their accuracy on the checks of their time."""
    from backend.services import project_actions

    directory = open_data_directory(data_path)
    versions = project_actions.list_pinnable_versions(directory, project_id)
    pinned_number = project_actions.get_attached_project(directory, project_id).pinned_version
    if as_json:
        print(
            json.dumps(
                {"versions": [each.model_dump() | {"pinned": each.number == pinned_number} for each in versions]}
            )
        )
    elif not versions:
        print("There is no version yet. The first is saved at ten labels.")
    else:
        rows = [
            (
                version.number,
                version.label_count,
                version.saved_at,
                version.accuracy.format_interval()
                + ", fine-tuned" * bool(version.run_id)
                + ", pinned" * (version.number == pinned_number),
            )
            for version in versions
        ]
        print_table(("Version", "Labels"), ("Saved", "Accuracy"), rows)


def pin_version(
    project_id: ProjectId,
    number: Annotated[int, create_option("model-version", "A number from `labelloop versions`.", min=1)],
    data_path: DataPath = DATA_DIRECTORY,
) -> None:
    """Serve one version, or roll back to it. It makes the suggestions, and `accept` and `export` use it."""
    from backend.services import project_actions

    print(project_actions.pin_version(open_data_directory(data_path), project_id, number))


def unpin_version(project_id: ProjectId, data_path: DataPath = DATA_DIRECTORY) -> None:
    """Serve the latest model again."""
    from backend.services import project_actions

    print(project_actions.pin_version(open_data_directory(data_path), project_id, None))
