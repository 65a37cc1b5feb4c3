"""The README files of exported models."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from backend.annotation_types.project_model import ProjectModel
from backend.domain.fields import ModelInput, list_input_paths
from backend.domain.project import FineTuningRun
from backend.domain.status import Accuracy, Proportion

LIMITS_SECTION = (
    "## Limits\n\n"
    "Accuracy is measured on random checks that the model never trained on, with a 95% interval. It applies to the "
    "tasks that were unlabelled in that project, and not to other data. The encoders' own licences apply."
)
USAGE_EXAMPLES = {
    "setfit": 'from setfit import SetFitModel\n\nprint(SetFitModel.from_pretrained(".").predict(["Some text"]))',
    "bert": 'from transformers import pipeline\n\nprint(pipeline("text-classification", ".")("Some text"))',
}


def format_served_model_card(project_id: int, model: ProjectModel, accuracy: Accuracy) -> str:
    """Return the card of the `model` directory, in Markdown."""
    origin = f"the pinned version {model.version}" if model.version else "the latest model"
    paragraphs = [
        f"# The model of project {project_id}",
        f"Exported on {datetime.now(UTC):%Y-%m-%d} by labelloop {version('labelloop')}: {origin}, trained on "
        f"{model.label_count:,} labels. It is a calibrated linear model on these encoders, which are downloaded on "
        "first use:",
        "\n".join(
            f"- {_format_code(encoder.name)}" + ", fine-tuned" * bool(encoder.run_id)
            for encoder in model.pipeline.all_encoders
        ),
    ]
    for tag, tag_accuracy in zip(model.tags, accuracy.tags, strict=True):
        paragraphs += [f"## {_format_code(tag.name)}", *_describe_classes(tag.class_names, tag_accuracy)]
    paragraphs += [
        "## Use",
        "With labelloop installed, this needs no server and no Label Studio:",
        *_describe_usage(model.used_inputs),
    ]
    return _join_paragraphs(paragraphs)


def format_fine_tuned_model_card(run: FineTuningRun, accuracy: Proportion) -> str:
    """Return the card of the `fine-tuned` directory, in Markdown."""
    report = run.report
    paragraphs = [
        f"# A fine-tuned {report.model} model for {_format_code(run.tag_name)}",
        f"Trained at {report.label_count:,} labels, with the self-training method {report.self_training}. It is one "
        "part of the model that labelloop serves, so its answers and figures are its own.",
        *_describe_classes(run.class_names, accuracy),
    ]
    if example := USAGE_EXAMPLES.get(report.model):
        paragraphs += [
            f"It starts from {_format_code(run.encoder.name)}. In this directory:",
            f"```python\n{example}\n```",
        ]
    else:
        paragraphs.append("The header of `model.safetensors` describes the network and the size of its input.")
    return _join_paragraphs(paragraphs)


def _describe_classes(class_names: Sequence[str], accuracy: Proportion) -> list[str]:
    return [
        f"Classes, in order: {', '.join(map(_format_code, class_names))}.",
        f"Accuracy: {accuracy.format_interval()}.",
    ]


def _join_paragraphs(paragraphs: Sequence[str]) -> str:
    return "\n\n".join([*paragraphs, LIMITS_SECTION]) + "\n"


def _format_code(text: str) -> str:
    """Return a user's text as inline code that cannot contain markup."""
    escaped_text = json.dumps(text, ensure_ascii=False)[1:-1].replace("`", "'")
    return f"`{escaped_text}`"


def _describe_usage(inputs: Sequence[ModelInput]) -> list[str]:
    paths = ", ".join(map(_format_code, list_input_paths(inputs)))
    has_image = any(fields[0].modality == "image" for fields in inputs)
    if len(inputs) == 1:
        text_note = f"A text is the task's {paths}, as people read it, with a line break between two fields."
        return ["    labelloop predict . image.jpg"] if has_image else ["    labelloop predict . texts.csv", text_note]
    if has_image:
        return [
            "    labelloop predict . tasks.jsonl",
            f"Each line is a JSON object with {paths}. An image is a path, relative to that file.",
        ]
    return ["    labelloop predict . texts.csv", f"The file has the columns {paths}."]
