"""The keys that identify tasks and the content of their fields."""

import hashlib
import json
from collections.abc import Sequence
from typing import NewType

TaskKey = NewType("TaskKey", int)
"""Identifies everything that a task displays. Tasks are duplicates if and only if their keys are equal."""

FieldKey = NewType("FieldKey", int)
"""Identifies the exact content that an encoder reads. Embeddings and media files are cached under it."""


def hash_content(content: str | bytes) -> int:
    """Return a 63-bit hash of `content`, which fits a signed SQLite or NumPy integer."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 1


def compute_field_key(content: str | bytes) -> FieldKey:
    """Return the key of a text, a URL or the bytes of an image."""
    return FieldKey(hash_content(content))


EMPTY_FIELD_KEY = compute_field_key("")
"""The key of an input that a task lacks. It has no embeddings."""


def hash_displayed_values(values: Sequence[object]) -> int:
    """Return a hash of a task's displayed JSON values that depends on the position of each value.

    A single string is hashed as it is, so a task has the same key in `simulate` and in a live project.
    """
    match values:
        case [str(text)]:
            return hash_content(text)
        case _:
            # No UTF-8 text starts with this byte.
            return hash_content(b"\xff" + json.dumps(values, sort_keys=True).encode())
