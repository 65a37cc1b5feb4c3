"""The text that `labelloop status` prints."""

import shlex
from collections.abc import Iterator

from backend.domain.status import ProgressStatus, ProjectStatus, QualityStatus, ServerStatus

MAX_LABEL_ISSUE_COUNT = 5
MAX_EMPTY_ANSWER_COUNT = 10
HEADING_WIDTH = 13

type Row = tuple[str, str]
"""A heading, which is empty for a continuation, and its text."""


def format_status(status: ServerStatus) -> Iterator[str]:
    """Yield the lines of the status."""
    server_state = "running" if status.is_server_running else "not running, so this status may be outdated"
    yield f"The server is {server_state}. Data directory: {status.data_directory}"
    yield from status.notes
    for project in status.projects:
        title = f" ({project.connection.title})" if project.connection and project.connection.title else ""
        yield ""
        yield f"Project {project.id}{title}: {project.state}. {project.reason or ''}".strip()
        yield from (f"  {heading:<{HEADING_WIDTH}}{text}" for heading, text in _list_project_rows(project))
    if not status.projects:
        yield "No project is attached. Connect one under Settings, Model, or use `serve --project ID`."


def _list_project_rows(project: ProjectStatus) -> Iterator[Row]:
    if project.error:
        yield "Error", project.error
    if project.connection:
        yield from (("Note", note) for note in project.connection.notes)
        if not project.connection.is_pre_labelling_enabled:
            yield "Note", "Annotators see no suggestions: pre-labelling is off under Settings, Annotation."
    if project.progress:
        yield from _list_progress_rows(project.id, project.progress)
    if project.progress and project.connection:
        yield from _list_empty_answer_rows(project.progress, project.connection.url)
    if project.quality and project.connection:
        yield from _list_quality_rows(project.quality, project.connection.url)


def _list_progress_rows(project_id: int, progress: ProgressStatus) -> Iterator[Row]:
    distinct_counts = f"{progress.distinct_count:,} distinct, {progress.embedded_count:,} embedded"
    yield "Tasks", f"{progress.task_count:,} ({distinct_counts}), {progress.queue_length:,} in the queue"
    class_counts = ", ".join(f"{count.name} {count.label_count:,}" for count in progress.class_counts)
    yield "Labels", f"{progress.label_count:,}: {class_counts}"
    for orphan in progress.orphaned_values:
        yield (
            "Orphaned",
            f"{orphan.value!r} is in {orphan.annotation_count:,} annotations, and is no class of {orphan.tag!r}.",
        )
        command = f"labelloop map-class --project {project_id} --value {shlex.quote(orphan.value)} --class NAME"
        yield "", f"It is exported as given. To learn from it, run: {command}"
    if progress.model_annotated_count:
        yield "Accepted", f"{progress.model_annotated_count:,} tasks labelled by the model"
    yield "Model", f"{progress.model_name or 'none yet'}, on {' + '.join(progress.encoder_names) or 'no encoder yet'}"
    yield "Fine-tuning", progress.fine_tuning.format_summary()
    if progress.unreadable_count:
        yield "Unreadable", f"{progress.unreadable_count:,} of the files, which will be retried"
    for failure in progress.unreadable_tasks:
        yield "", f"task {failure.task_id}: {failure.cause}"


def _list_empty_answer_rows(progress: ProgressStatus, project_url: str) -> Iterator[Row]:
    if task_count := progress.empty_answer_task_count:
        yield "Empty", f"{task_count:,} of the tasks were submitted with no choice, and have no label for it."
    for answer in progress.empty_answers[:MAX_EMPTY_ANSWER_COUNT]:
        yield "", f"{project_url}?task={answer.task_id} has no answer to {answer.tag!r}"


def _list_quality_rows(quality: QualityStatus, project_url: str) -> Iterator[Row]:
    yield "Accuracy", quality.accuracy.format_interval()
    yield "Agreement", f"with a suggestion {quality.agreement.displayed.format_interval()}"
    yield "", f"without {quality.agreement.hidden.format_interval()}"
    yield "Advice", quality.advice.reason
    for rank, issue in enumerate(quality.label_issues[:MAX_LABEL_ISSUE_COUNT]):
        given, predicted = (", ".join(names) or "nothing" for names in (issue.given_classes, issue.predicted_classes))
        yield "" if rank else "Doubtful", f"{project_url}?task={issue.task_id} is {given}, but likelier {predicted}"
