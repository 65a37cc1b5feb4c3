"""The fields of a task that the label config displays, and the extraction of their text."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from backend.domain.contents import Modality
from backend.domain.markup import extract_visible_text
from backend.domain.tasks import TaskData

# The key under which Label Studio stores an uploaded text file when the project has no label config yet.
UNNAMED_KEY = "$undefined$"
# One token that is a file name, or that has at least eight characters and five digits, such as a UUID or a timestamp.
IDENTIFIER_PATTERN = re.compile(
    r"\S+\.(?:png|jpe?g|gif|bmp|tiff?|webp|pdf|txt|[ct]sv|jsonl?|html?|docx?|xlsx?|wav|mp[34])"
    r"|(?=(?:\D*\d){5})[\w.:#/-]{8,}",
    re.ASCII | re.IGNORECASE,
)
MAX_IDENTIFIER_LENGTH = 200


def get_field_value(data: TaskData, path: str) -> object:
    """Return the value at `path`, such as `text`, `doc.body` or `chat[0].text`, or None if there is none."""
    if (value := data.get(path, data.get(UNNAMED_KEY))) is not None:
        return value
    value = data
    for segment in re.findall(r"[^.\[\]]+", path):
        if isinstance(value, list):
            value = value[int(segment)] if segment.isdecimal() and int(segment) < len(value) else None
        else:
            value = value.get(segment) if isinstance(value, dict) else None
    return value


def is_identifier(text: str) -> bool:
    """Return whether `text` is an id or a file name, whose embedding would only be noise."""
    return len(text) <= MAX_IDENTIFIER_LENGTH and bool(IDENTIFIER_PATTERN.fullmatch(text.strip()))


@dataclass(frozen=True)
class InputField:
    """A field of the task data that an encoder reads."""

    tag: str
    """The lower-case name of the tag that displays it."""
    path: str
    text_key: str = "text"
    """For `paragraphs` and `chat`, the key of the text in each message."""
    is_url: bool = False

    @property
    def modality(self) -> Modality:
        return "image" if self.tag == "image" else "text"

    def read_content(self, data: TaskData) -> str:
        """Return the field's text, or the URL of its file."""
        value = get_field_value(data, self.path)
        if value is None and (prefix := re.match(r"\w+(?=[ -])", self.path)):
            # `$query results` is either a key with a space, or `$query` and a literal.
            value = get_field_value(data, prefix[0])
        return value if self.is_url and isinstance(value, str) else self.extract_text(value)

    def extract_text(self, value: object) -> str:
        """Return the text that an annotator reads when the field holds `value`."""
        if self.tag in ("paragraphs", "chat") and isinstance(value, list):
            return "\n".join(str(line.get(self.text_key, "")) for line in value if isinstance(line, dict))
        if self.tag == "table" and isinstance(value, dict | list):
            cells = list(_list_table_cells(value))
            content_cells = [(name, text) for name, text in cells if not is_identifier(text)] or cells
            return "\n".join(f"{name}: {text}" for name, text in content_cells)
        if value is None:
            return ""
        if not isinstance(value, str):
            return json.dumps(value, ensure_ascii=False)
        return extract_visible_text(value) if self.tag == "hypertext" else value


type ModelInput = tuple[InputField, ...]
"""The fields that are embedded as one content: one URL, or any number of texts."""


def list_input_paths(inputs: Sequence[ModelInput]) -> list[str]:
    """Return the distinct paths of the fields that `inputs` read, in their order."""
    return list(dict.fromkeys(field.path for fields in inputs for field in fields))


def read_input_contents(inputs: Sequence[ModelInput], data: TaskData) -> tuple[str, ...]:
    """Return a task's text or URL for each of `inputs`, which is empty where the task has none.

    The first input is the primary one. An identifier is read only if that input has nothing else.
    """
    contents: list[str] = []
    for fields in inputs:
        parts = [field.read_content(data) for field in fields]
        content = "\n".join(parts).strip()
        if (contents or len(parts) > 1) and not fields[0].is_url:
            readable_text = "\n".join(part for part in parts if not is_identifier(part)).strip()
            content = readable_text if readable_text or contents else content
        contents.append(content)
    return tuple(contents)


def _list_table_cells(table: dict[str, object] | list[object]) -> Iterator[tuple[str, str]]:
    """Yield the column name and the text of each non-empty cell of one row or of a list of rows."""
    for row_index, row in enumerate(table if isinstance(table, list) else [table]):
        for name, value in sorted(row.items()) if isinstance(row, dict) else [(str(row_index), row)]:
            if value not in (None, ""):
                yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
