"""The export of the latest fine-tuning run as a standalone model, in another library's format."""

import io
import tarfile
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path

from backend.annotation_types.registry import ANNOTATION_TYPES
from backend.domain.contents import Content
from backend.domain.keys import TaskKey
from backend.evaluation.accuracy import evaluate_answers
from backend.finalization.model_cards import format_fine_tuned_model_card
from backend.finalization.project_snapshot import ProjectSnapshot

# A limit on the time of fitting the head and of evaluating it.
MAX_EXAMPLE_COUNT = 5000


def export_fine_tuned_model(snapshot: ProjectSnapshot, holdout_keys: Collection[TaskKey], directory: Path) -> None:
    """Write the model with a head that is fitted to the current labels, and its accuracy on `holdout_keys`.

    Nothing is written if there is no run, if it was made for other classes, or if fewer than two have labels.
    """
    run, labels, tags = snapshot.project.fine_tuning_run, snapshot.index.labels, snapshot.model.tags
    if not run or not run.encoder.run_id or run.encoder.run_id not in snapshot.inference.weights_by_run:
        return
    tag_signatures = [(tag.name, tuple(tag.class_names)) for tag in tags]
    if (run.tag_name, run.class_names) not in tag_signatures:
        return
    tag_index = tag_signatures.index((run.tag_name, run.class_names))
    tag = tags[tag_index]
    training_labels, _ = snapshot.sampler.split_labels(labels)
    if len({label[tag_index] for label in training_labels.values()} - {None}) < 2:
        return

    def load_examples(keys: Iterable[TaskKey]) -> list[tuple[Content, Hashable]]:
        answered_keys = [key for key in sorted(keys) if labels[key][tag_index] is not None]
        contents = snapshot.inference.load_contents(answered_keys[:MAX_EXAMPLE_COUNT])
        return [(content, labels[key][tag_index]) for key, content in contents.items()]

    evaluation_examples = load_examples(set(holdout_keys).difference(run.training_keys))
    standalone = ANNOTATION_TYPES[tag.annotation_type].export_fine_tuned_model(
        tag,
        run.model_copy(update={"encoder": snapshot.inference.pin_commit(run.encoder)}),
        snapshot.inference.weights_by_run[run.encoder.run_id],
        # An image network keeps the head that it was trained with.
        load_examples(training_labels) if snapshot.config.modality == "text" else [],
        [content for content, _ in evaluation_examples],
        snapshot.context.executor,
    )
    with tarfile.open(fileobj=io.BytesIO(standalone.archive)) as archive:
        archive.extractall(directory, filter="data")
    evaluation = evaluate_answers(tag, standalone.evaluation_answers, [answer for _, answer in evaluation_examples])
    (directory / "README.md").write_text(format_fine_tuned_model_card(run, evaluation.accuracy), "utf-8")
