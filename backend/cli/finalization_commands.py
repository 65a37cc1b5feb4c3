"""The commands that finish a job: `accept`, `export` and `predict`."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backend.cli.common_options import (
    DATA_DIRECTORY,
    AsJson,
    DataPath,
    ImageHosts,
    LabelStudioUrl,
    ProjectId,
    TextColumns,
    create_client,
    create_option,
    open_data_directory,
)
from backend.cli.terminal import print_table
from backend.domain.errors import UserError

if TYPE_CHECKING:
    from backend.finalization.auto_annotation import AcceptanceReport
    from backend.finalization.project_snapshot import FinalizationContext


def accept_predictions(
    project_id: ProjectId,
    max_error: Annotated[
        float, create_option("max-error", "The fraction of the model's labels that may be wrong.")
    ] = 0.05,
    should_write: Annotated[
        bool, create_option("write", "Write the annotations. Without it, nothing changes.")
    ] = False,
    should_undo: Annotated[
        bool, create_option("undo", "Delete the model's annotations that nobody has edited.")
    ] = False,
    as_json: AsJson = False,
    data_path: DataPath = DATA_DIRECTORY,
    url: LabelStudioUrl = None,
    image_hosts: ImageHosts = None,
) -> None:
    """Report how many unlabelled tasks the model can annotate within an error bound, at 95% confidence."""
    if should_write and should_undo:
        raise UserError("Give --write or --undo, and not both.")
    context = _create_context(data_path, url, image_hosts)
    from backend.services import finalization

    if should_undo:
        deleted_count = finalization.undo_acceptance(context, project_id)
        print(
            json.dumps({"undone": deleted_count})
            if as_json
            else f"Deleted {deleted_count:,} of the model's annotations."
        )
        return
    report = finalization.accept_predictions(context, project_id, max_error, should_write, _track_writes)
    if as_json:
        print(json.dumps(report.model_dump()))
    else:
        _print_acceptance_report(report, project_id, should_write)


def export_project(
    project_id: ProjectId,
    output_directory: Annotated[Path, create_option("output", "A new or empty directory.")],
    data_path: DataPath = DATA_DIRECTORY,
    url: LabelStudioUrl = None,
    image_hosts: ImageHosts = None,
) -> None:
    """Write every task's label, the served model, and the latest fine-tuned model."""
    context, output_directory = _create_context(data_path, url, image_hosts), output_directory.expanduser().resolve()
    from backend.services import finalization

    finalization.export_project(context, project_id, output_directory)
    print(f"Wrote {', '.join(sorted(path.name for path in output_directory.iterdir()))} in {output_directory}")


def predict_files(
    model: Annotated[Path, typer.Argument(help="The `model` directory of an export.")],
    files: Annotated[list[Path], typer.Argument(help="Files of texts or of tasks, or image files.")],
    text_columns: TextColumns = None,
) -> None:
    """Label new texts or images with an exported model, and print JSON Lines."""
    from backend.jobs.executor import InProcessExecutor
    from backend.services import finalization

    for item, prediction in finalization.predict_files(model, files, text_columns or (), InProcessExecutor()):
        print(json.dumps({**item.source, **asdict(prediction)}))


def _create_context(data_path: Path, url: str | None, image_hosts: list[str] | None) -> FinalizationContext:
    directory, client = open_data_directory(data_path), create_client(url)
    from backend.finalization.project_snapshot import FinalizationContext
    from backend.jobs.executor import InProcessExecutor
    from backend.label_studio.media_fetcher import MediaFetcher

    fetcher = MediaFetcher(client.url, client.transport.get_authorization, image_hosts or ())
    return FinalizationContext(client, directory, fetcher, InProcessExecutor())


def _track_writes(outcomes: Iterable[bool], total: int) -> Iterable[bool]:
    from rich.console import Console
    from rich.progress import track

    return track(outcomes, "Writing", total, console=Console(stderr=True))


def _print_acceptance_report(report: AcceptanceReport, project_id: int, was_write_requested: bool) -> None:
    print(
        f"The model can annotate {report.accepted_count:,} of the {report.unlabelled_count:,} unlabelled tasks with at "
        f"most {report.max_error:.1%} wrong, at 95% confidence, judging by {report.holdout_count:,} random checks.\n"
    )
    rows = [
        (
            each.predicted_count,
            each.accepted_count,
            each.holdout_count,
            each.incorrect_holdout_count,
            f"{each.name} (withheld: {each.withheld_reason})" if each.withheld_reason else each.name,
        )
        for each in report.classes
    ]
    print_table(("Predicted", "Accepted", "Checks", "Wrong"), ("Class",), rows)
    print()
    if report.additional_holdout_count is None:
        print("More checks will not change much: label more tasks, or allow more error.")
    elif count := report.additional_holdout_count:
        print(f"It needs about {count:,} more random checks: labelloop checks --project {project_id} --count {count}")
    if was_write_requested:
        undo_hint = " `--undo` deletes those that nobody has edited." if report.written_count else ""
        print(f"Wrote {report.written_count:,} annotations.{undo_hint}")
        if skipped_count := report.accepted_count - report.written_count:
            print(f"Skipped {skipped_count:,} tasks that have a draft, or were annotated, edited or deleted meanwhile.")
    elif report.accepted_count:
        print("Nothing was changed. Add --write to annotate these tasks.")
