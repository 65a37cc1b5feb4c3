"""The texts and images that encoders read."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np

from backend.domain.keys import TaskKey

type Content = str | np.ndarray
"""A text, or a uint8 image."""

type Modality = Literal["text", "image"]


class LoadContents(Protocol):
    def __call__(self, keys: Sequence[TaskKey], input_index: int = 0, /) -> dict[TaskKey, Content]:
        """Return one input's contents, in the order of `keys`. One that is empty or not yet fetched is omitted."""


# A limit far above what an encoder reads. It bounds the tokenizer's time and the size of a job.
MAX_TEXT_LENGTH = 8000


def truncate_text(text: str) -> str:
    """Return `text`, or its start and end if it exceeds `MAX_TEXT_LENGTH`, with lone surrogates replaced."""
    if len(text) > MAX_TEXT_LENGTH:
        half_length = MAX_TEXT_LENGTH // 2
        text = f"{text[:half_length]} {text[-half_length:]}"
    return text.encode(errors="replace").decode()
