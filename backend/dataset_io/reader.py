"""Detects the format of a data set file, calls its reader and validates the result."""

import gzip
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile

from backend.dataset_io import image_reader, json_reader, tabular_reader
from backend.dataset_io.column_detection import ColumnSelector
from backend.dataset_io.examples import Examples
from backend.dataset_io.label_parsing import unify_labels
from backend.dataset_io.table import Table
from backend.dataset_io.text_examples import extract_text_examples
from backend.domain.errors import UserError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
DELIMITED_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\x03\x04"
# The Markdown fence around a table that was copied from a chat or a document. Group 1 is the table.
CODE_FENCE_PATTERN = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
SUPPORTED_FORMATS_HINT = (
    "Provide texts as CSV, TSV, xlsx, JSON or JSON Lines, and images as .npz or as a directory or zip archive "
    "with one subdirectory for each class."
)


def read_examples(
    path: Path, text_columns: Sequence[str] = (), label_column: str | None = None, require_labels: bool = True
) -> Examples:
    """Return the examples in the file or directory `path`, in their stored order. Raise `UserError` if it is invalid.

    With several `text_columns`, each item is a tuple of texts in that order. A name may be a nested path, such as
    `doc.body`. A column that is not specified is detected. With `require_labels`, at least one item must have a label.
    """
    try:
        examples = _read_path(path, ColumnSelector(text_columns, label_column, require_labels))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}: Line {line_number} is not UTF-8 text. Save the file as UTF-8.") from None
    except (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path}: The file is corrupt or incomplete ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(f"{error.filename or path}: The path cannot be read ({error.strerror or error}).") from None
    if not examples.items:
        raise UserError(f"{path}: The data set contains no examples. {SUPPORTED_FORMATS_HINT}")
    if require_labels and not any(examples.labels):
        raise UserError(f"{path}: None of the examples has a label. {SUPPORTED_FORMATS_HINT}")
    unified_labels = iter(unify_labels([label for label in examples.labels if label is not None]))
    return replace(examples, labels=[None if label is None else next(unified_labels) for label in examples.labels])


def _read_path(path: Path, selector: ColumnSelector) -> Examples:
    if path.is_dir():
        return Examples(*image_reader.read_image_directory(path))
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with path.open("rb") as raw_file:
        # Compression is detected by signature, because browsers may decompress a download and keep its .gz suffix.
        file = BytesIO(gzip.decompress(raw_file.read())) if _has_signature(raw_file, GZIP_SIGNATURE) else raw_file
        if _has_signature(file, ZIP_SIGNATURE):
            return _read_zip_container(file, suffix, selector)
        return extract_text_examples(_read_text_file(file, suffix, selector), selector)


def _read_zip_container(file: BinaryIO, suffix: str, selector: ColumnSelector) -> Examples:
    """Read an xlsx workbook, a .npz file or an archive of images. All three are zip files."""
    member_names = ZipFile(file).namelist()
    if "xl/workbook.xml" in member_names:
        return extract_text_examples(tabular_reader.read_workbook(file, selector), selector)
    if all(name.endswith(".npy") for name in member_names):
        return Examples(*image_reader.read_npz(file))
    # OpenDocument, Numbers and Word files are also zip files.
    if suffix not in ("", ".zip"):
        raise _create_unsupported_format_error(suffix)
    return Examples(*image_reader.read_image_zip(file))


def _read_text_file(file: BinaryIO, suffix: str, selector: ColumnSelector) -> Table:
    if suffix == ".xlsx":
        raise UserError(
            "The workbook is empty, has a password or is in another format. Save it as unencrypted xlsx or CSV."
        )
    if suffix not in ("", *JSON_SUFFIXES, *DELIMITED_TEXT_SUFFIXES):
        raise _create_unsupported_format_error(suffix)
    with TextIOWrapper(file, encoding="utf-8-sig") as stream:
        text = stream.read()
    if "\0" in text:
        raise UserError("The file contains NUL characters, as UTF-16 text does. Save it as UTF-8, without them.")
    if fence_match := CODE_FENCE_PATTERN.fullmatch(text):
        text = fence_match[1]
    if suffix in JSON_SUFFIXES or json_reader.is_json_like(text):
        return json_reader.read_json(text)
    if suffix == ".txt":
        return tabular_reader.read_plain_text(text, selector)
    return tabular_reader.read_delimited_text(text, selector)


def _has_signature(file: BinaryIO, signature: bytes) -> bool:
    """Return whether `file` starts with `signature`, and rewind it."""
    prefix = file.read(len(signature))
    file.seek(0)
    return prefix == signature


def _create_unsupported_format_error(suffix: str) -> UserError:
    return UserError(f"This {suffix} file is not in a supported format. {SUPPORTED_FORMATS_HINT}")
