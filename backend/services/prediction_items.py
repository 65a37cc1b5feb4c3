"""The reading of the files that `labelloop predict` is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import JsonValue, TypeAdapter, ValidationError

from backend.dataset_io import read_examples
from backend.domain.contents import Content
from backend.domain.errors import UserError
from backend.domain.fields import ModelInput, list_input_paths, read_input_contents
from backend.domain.tasks import TaskData
from backend.label_studio.image_decoding import MediaError
from backend.task_sync.media_decoding import decode_task_image

_TASK_ADAPTER = TypeAdapter(dict[str, JsonValue])


@dataclass(frozen=True)
class PredictionItem:
    source: TaskData
    """What identifies the item in the output: its `text`, its `file`, or the `data` of several fields."""
    contents: Sequence[Content | None]
    """The content of each input, or None where the item lacks it."""


def read_prediction_items(
    file: Path, inputs: Sequence[ModelInput], text_columns: Sequence[str]
) -> list[PredictionItem]:
    """Return the items in `file`, for a model that reads `inputs`. Raises `UserError`."""
    try:
        if all(fields[0].modality == "text" for fields in inputs):
            return list(_read_text_items(file, inputs, text_columns))
        if len(inputs) == 1:
            return [PredictionItem({"file": str(file)}, [decode_task_image(file.read_bytes())])]
        return list(_read_task_items(file, inputs))
    except (MediaError, OSError) as error:
        raise UserError(f"{file}: {error}.") from None


def _read_text_items(file: Path, inputs: Sequence[ModelInput], text_columns: Sequence[str]) -> Iterator[PredictionItem]:
    paths = list_input_paths(inputs) if len(inputs) > 1 else []
    if text_columns and len(text_columns) != max(1, len(paths)):
        raise UserError(f"Give --text-column once for each text that this model reads: {', '.join(paths) or 'one'}.")
    # A cell holds a text as annotators read it, whichever tag displayed it.
    plain_inputs = [tuple(replace(field, tag="text", is_url=False) for field in fields) for fields in inputs]
    for item in read_examples(file, text_columns or paths, None, require_labels=False).items:
        match item:
            case str():
                yield PredictionItem({"text": item}, [item] * len(inputs))
            case tuple():
                data = dict(zip(paths, item, strict=True))
                yield PredictionItem(
                    {"data": data}, _validate_contents(read_input_contents(plain_inputs, data), inputs)
                )
            case _:
                raise UserError("This model reads texts, and was given images.")


def _read_task_items(file: Path, inputs: Sequence[ModelInput]) -> Iterator[PredictionItem]:
    for line in filter(bytes.strip, file.read_bytes().splitlines()):
        try:
            data = _TASK_ADAPTER.validate_json(line.decode("utf-8-sig"))
        except ValidationError, UnicodeDecodeError:
            raise UserError(
                f"{file}: This model reads several fields. Give it JSON Lines in which each object has "
                f"{', '.join(list_input_paths(inputs))}, with the path of each image."
            ) from None
        texts = _validate_contents(read_input_contents(inputs, data), inputs)
        contents = [
            decode_task_image((file.parent / text).read_bytes()) if text and fields[0].modality == "image" else text
            for text, fields in zip(texts, inputs, strict=True)
        ]
        yield PredictionItem({"data": data}, contents)


def _validate_contents(texts: Sequence[str], inputs: Sequence[ModelInput]) -> list[str | None]:
    if not texts[0]:
        raise UserError(
            f"An item has no value under {', '.join(list_input_paths(inputs[:1]))}. Add it or remove the item."
        )
    return [text or None for text in texts]
