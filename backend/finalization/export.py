"""`labelloop export`: the labels of every task, the served model and the fine-tuned model."""

import shutil
import tempfile
from pathlib import Path

from backend.domain.errors import UserError
from backend.evaluation.accuracy import evaluate_predictions
from backend.finalization.exported_model import MODEL_FILENAME, WEIGHTS_FILENAME
from backend.finalization.fine_tuned_export import export_fine_tuned_model
from backend.finalization.label_export import list_label_records, write_label_files
from backend.finalization.model_cards import format_served_model_card
from backend.finalization.project_snapshot import ProjectSnapshot


def require_empty_directory(output_directory: Path) -> None:
    """Raise `UserError` if `output_directory` exists and is not an empty directory."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise UserError(
            f"{output_directory} is not an empty directory. Choose another --output: nothing is overwritten."
        )


def write_export(snapshot: ProjectSnapshot, output_directory: Path) -> None:
    """Write the export. `output_directory` gets its files only once all of them are complete."""
    model, index = snapshot.model, snapshot.index
    predictions = snapshot.inference.predict(model, sorted(index.task_ids_by_key))
    holdout_keys = snapshot.select_holdout_keys(index.labels.keys() & predictions.keys(), predictions.keys())
    accuracy = evaluate_predictions(model.tags, {key: predictions[key] for key in holdout_keys}, index.labels)

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_path:
        staging_directory = Path(temporary_path, "export")
        model_directory = staging_directory / "model"
        model_directory.mkdir(parents=True)
        write_label_files(list_label_records(snapshot, predictions), staging_directory)
        model.save(model_directory / MODEL_FILENAME)
        if run_id := model.pipeline.run_id:
            (model_directory / WEIGHTS_FILENAME).write_bytes(snapshot.inference.weights_by_run[run_id])
        card = format_served_model_card(snapshot.project.id, model, accuracy)
        (model_directory / "README.md").write_text(card, "utf-8")
        export_fine_tuned_model(snapshot, holdout_keys, staging_directory / "fine-tuned")
        require_empty_directory(output_directory)
        shutil.copytree(staging_directory, output_directory, copy_function=shutil.move, dirs_exist_ok=True)
