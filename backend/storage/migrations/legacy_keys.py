"""The content keys of formats 1 and 2, and the transfer of cached embeddings from them to field keys.

A content key was the hash of a task's extracted text with its whitespace collapsed.
"""

import contextlib
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from pathlib import Path

from backend.domain.fields import InputField, get_field_value
from backend.domain.keys import compute_field_key, hash_content
from backend.domain.tasks import Task
from backend.storage.migrations.legacy_text import extract_legacy_visible_text
from backend.storage.sqlite_errors import InaccessibleFileError, indicates_corruption


def compute_legacy_keys(task: Task, fields: Sequence[InputField], stored_keys: Set[int]) -> tuple[int, int] | None:
    """Return the content key under which `task` was stored and its field key, or None if it has no content.

    `html.parser` changed between Python versions. The key of this version's text is returned only if
    `stored_keys` has it and lacks Python 3.11's, because an interrupted migration may have added it to the cache.
    """
    content = "\n".join(field.read_content(task.data) for field in fields).strip()
    if not content:
        return None
    content_key = _hash_collapsed(content)
    if any(field.tag == "hypertext" for field in fields):
        python_3_11_key = _hash_collapsed("\n".join(_read_legacy_content(task, field) for field in fields))
        if python_3_11_key in stored_keys or content_key not in stored_keys:
            content_key = python_3_11_key
    return content_key, compute_field_key(content)


def read_cached_keys(cache_path: Path) -> set[int]:
    """Return the keys in an embedding cache. A missing or corrupt cache has none."""
    if cache_path.exists():
        with _suppress_corruption(cache_path), contextlib.closing(sqlite3.connect(cache_path)) as connection:
            return {key for (key,) in connection.execute("select key from vectors")}
    return set()


def upgrade_embedding_cache(cache_path: Path, key_pairs: Collection[tuple[int, int]]) -> None:
    """Copy each embedding from its content key to its field key, and add the checksum column that format 1 lacks.

    It is safe to repeat. The server deletes the embeddings that no task uses, and rebuilds a corrupt cache.
    """
    if not cache_path.exists():
        return
    with (
        _suppress_corruption(cache_path),
        contextlib.closing(sqlite3.connect(cache_path)) as connection,
        connection,
    ):
        if not connection.execute("select 1 from pragma_table_info('vectors') where name = 'crc'").fetchone():
            connection.execute("alter table vectors add column crc integer")
        for (output_name,) in connection.execute("select distinct view from vectors").fetchall():
            connection.executemany(
                "insert or ignore into vectors select view, ?, vector, crc from vectors where view = ? and key = ?",
                _list_copy_parameters(output_name, key_pairs),
            )


@contextlib.contextmanager
def _suppress_corruption(cache_path: Path) -> Iterator[None]:
    """Ignore a corrupt cache. A full disk fails the migration, so that a repeat still finds every embedding."""
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if not indicates_corruption(error):
            raise InaccessibleFileError(cache_path, error) from None


def _list_copy_parameters(output_name: str, key_pairs: Iterable[tuple[int, int]]) -> list[tuple[int, str, int]]:
    return [(field_key, output_name, content_key) for content_key, field_key in key_pairs if content_key != field_key]


def _read_legacy_content(task: Task, field: InputField) -> str:
    value = get_field_value(task.data, field.path)
    if field.tag == "hypertext" and not field.is_url and isinstance(value, str):
        return extract_legacy_visible_text(value)
    return field.read_content(task.data)


def _hash_collapsed(content: str) -> int:
    return hash_content(" ".join(content.split()))
