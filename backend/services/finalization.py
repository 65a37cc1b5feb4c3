"""The actions that finish a job: `accept`, its undo, `export`, and `predict` with an exported model."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from backend.domain.errors import UserError
from backend.finalization import auto_annotation
from backend.finalization.auto_annotation import AcceptanceReport
from backend.finalization.export import require_empty_directory, write_export
from backend.finalization.exported_model import ExportedModel, PredictedLabel
from backend.finalization.project_snapshot import FinalizationContext, fetch_remote_project, open_snapshot
from backend.jobs.executor import JobExecutor
from backend.services.prediction_items import PredictionItem, read_prediction_items
from backend.services.project_actions import get_attached_project

# A limit: at this error rate, the model would be wrong as often as right.
MAX_ERROR_LIMIT = 0.5

type TrackProgress = Callable[[Iterable[bool], int], Iterable[bool]]
"""Wraps an iterable of the given length, to display its progress."""


def accept_predictions(
    context: FinalizationContext,
    project_id: int,
    max_error: float,
    should_write: bool,
    track_progress: TrackProgress = lambda outcomes, _: outcomes,
) -> AcceptanceReport:
    """Report which tasks the model can annotate within `max_error`, and with `should_write`, annotate them."""
    if not 0 < max_error < MAX_ERROR_LIMIT:
        raise UserError(f"--max-error must be between 0 and {MAX_ERROR_LIMIT}, such as 0.05 for 5%; got {max_error}.")
    with open_snapshot(context, get_attached_project(context.directory, project_id)) as snapshot:
        plan = auto_annotation.plan_auto_annotation(snapshot, max_error)
        if not (should_write and plan.results):
            return plan.report
        written_count = sum(track_progress(auto_annotation.write_annotations(snapshot, plan), len(plan.results)))
    return plan.report.model_copy(update={"written_count": written_count})


def undo_acceptance(context: FinalizationContext, project_id: int) -> int:
    """Delete the model's annotations that no annotator has edited, and return their number."""
    fetch_remote_project(context.client, get_attached_project(context.directory, project_id))
    return auto_annotation.delete_model_annotations(context.client, context.directory.database, project_id)


def export_project(context: FinalizationContext, project_id: int, output_directory: Path) -> None:
    """Write the labels and the models to `output_directory`, which must be new or empty."""
    project = get_attached_project(context.directory, project_id)
    require_empty_directory(output_directory)
    try:
        with open_snapshot(context, project) as snapshot:
            write_export(snapshot, output_directory)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename or output_directory} ({error.strerror}).") from None


def export_project_archive(context: FinalizationContext, project_id: int) -> None:
    """Replace the project's export archive. The previous one stays until the new one is complete."""
    paths = context.directory.get_project_paths(project_id)
    with paths.create_temporary_directory() as temporary_path:
        output_directory = Path(temporary_path, "export")
        export_project(context, project_id, output_directory)
        Path(shutil.make_archive(str(output_directory), "zip", output_directory)).replace(paths.export_archive)


def predict_files(
    model_directory: Path, files: Sequence[Path], text_columns: Sequence[str], executor: JobExecutor
) -> Iterator[tuple[PredictionItem, PredictedLabel]]:
    """Yield each item in `files`, with an exported model's prediction for each tag."""
    model = ExportedModel(model_directory)
    items = [item for file in files for item in read_prediction_items(file, model.used_inputs, text_columns)]
    for item_index, prediction in model.predict([item.contents for item in items], executor):
        yield items[item_index], prediction
