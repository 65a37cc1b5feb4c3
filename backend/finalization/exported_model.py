"""`labelloop predict`: inference with an exported model, with no server and no Label Studio."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from backend.annotation_types.project_model import ProjectModel
from backend.domain.contents import Content
from backend.domain.errors import UserError
from backend.domain.fields import ModelInput
from backend.domain.keys import EMPTY_FIELD_KEY, FieldKey, TaskKey
from backend.finalization.inference import BatchInference
from backend.jobs.executor import JobExecutor

MODEL_FILENAME = "model.safetensors"
WEIGHTS_FILENAME = "tuned.safetensors"


@dataclass(frozen=True)
class PredictedLabel:
    """The prediction for one input and tag. The field names are the keys of `predict`'s output."""

    tag: str
    label: object
    probability: float
    probabilities: dict[str, float]


class ExportedModel:
    """The `model` directory of an export."""

    def __init__(self, directory: Path) -> None:
        self._model = ProjectModel.load(directory / MODEL_FILENAME)
        self._weights_by_run = {}
        if run_id := self._model.pipeline.run_id:
            if not (directory / WEIGHTS_FILENAME).is_file():
                raise UserError(f"{directory / WEIGHTS_FILENAME} is missing. Copy the whole directory.")
            self._weights_by_run[run_id] = (directory / WEIGHTS_FILENAME).read_bytes()

    @property
    def used_inputs(self) -> tuple[ModelInput, ...]:
        return self._model.used_inputs

    def predict(
        self, contents: Sequence[Sequence[Content | None]], executor: JobExecutor
    ) -> Iterator[tuple[int, PredictedLabel]]:
        """Yield an item's index and a prediction, for each item and each tag that has labels.

        An item of `contents` has the content of each of `used_inputs`, or None where it lacks one.
        """
        used_inputs, inputs = self.used_inputs, self._model.inputs

        def get_content(key: TaskKey, input_index: int) -> Content | None:
            return contents[key][input_index] if input_index < len(used_inputs) else None

        def load_contents(keys: Sequence[TaskKey], input_index: int = 0) -> dict[TaskKey, Content]:
            return {key: content for key in keys if (content := get_content(key, input_index)) is not None}

        def get_field_key(key: TaskKey, input_index: int) -> FieldKey:
            is_missing = get_content(key, input_index) is None
            return EMPTY_FIELD_KEY if is_missing else FieldKey(key * len(inputs) + input_index)

        inference = BatchInference(load_contents, get_field_key, self._weights_by_run, executor)
        keys = list(map(TaskKey, range(len(contents))))
        for content_index, task_prediction in inference.predict(self._model, keys).items():
            for tag, prediction in zip(self._model.tags, task_prediction, strict=True):
                if prediction:
                    rounded = (round(probability, 4) for probability in prediction.class_probabilities)
                    probabilities = dict(zip(tag.class_names, rounded, strict=True))
                    label = tag.format_label(prediction.answer)
                    yield content_index, PredictedLabel(tag.name, label, round(prediction.confidence, 4), probabilities)
