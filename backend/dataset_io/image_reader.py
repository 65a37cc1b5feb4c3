"""Reads images and their labels from a .npz file, or from a directory or zip with one subdirectory per class."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NoReturn
from zipfile import ZipFile

import numpy as np

from backend.dataset_io.label_parsing import parse_label
from backend.domain.errors import UserError
from backend.label_studio.image_decoding import MediaError, decode_image

type LabeledImages = tuple[list[np.ndarray], list[str | None]]
type PathParts = tuple[str, ...]

# Metadata that macOS and Windows add to directories and archives.
IGNORED_FILENAMES = ("__macosx", "thumbs.db", "desktop.ini")
# Every other file must be an image, so that an image in an unsupported format is reported and not silently skipped.
IGNORED_SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xlsx", ".pdf", "license", "readme")


def read_npz(file: BinaryIO) -> LabeledImages:
    """Read the array `images` and the optional arrays `labels` and `classes`, which names the label indices."""
    file.seek(0)
    try:
        with np.load(file, allow_pickle=False) as archive:
            array_names = archive.files
            arrays = {
                name: np.asarray(archive[name]) for name in ("images", "labels", "classes") if name in array_names
            }
    except ValueError as error:
        raise UserError(
            f"An array cannot be read ({error}). Save arrays of numbers or strings, not of Python objects."
        ) from None
    if "images" not in arrays:
        raise UserError(
            f"The file must have arrays named 'images' and 'labels', but has {', '.join(map(repr, array_names))}."
        )
    images = arrays["images"]
    if images.shape[3:] == (1,):
        images = images[..., 0]
    if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (3,)) or 0 in images.shape:
        raise UserError(
            f"'images' is {images.dtype} of shape {images.shape}. "
            "Save it as uint8 (0 to 255) of shape (N, height, width) or (N, height, width, 3)."
        )
    if "labels" not in arrays:
        return list(images), [None] * len(images)
    return list(images), _parse_label_array(arrays["labels"], arrays.get("classes"), len(images))


def read_image_directory(directory: Path) -> LabeledImages:
    """Read a directory that has one subdirectory for each class."""

    def raise_error(error: OSError) -> NoReturn:
        raise error

    directory_tree = directory.walk(on_error=raise_error, follow_symlinks=True)
    paths = [parent / filename for parent, _, filenames in directory_tree for filename in filenames]
    return _read_class_directories({path.relative_to(directory).parts: path.read_bytes for path in paths})


def read_image_zip(file: BinaryIO) -> LabeledImages:
    """Read a zip archive that has one directory for each class."""
    try:
        # macOS writes UTF-8 names without setting the UTF-8 flag, and some Windows tools write backslashes.
        with ZipFile(file, metadata_encoding="utf-8") as archive:
            file_readers = {
                PurePosixPath(name.replace("\\", "/")).parts: partial(archive.read, name)
                for name in archive.namelist()
                if not name.endswith(("/", "\\"))
            }
            return _read_class_directories(file_readers)
    except UnicodeDecodeError, RuntimeError:
        raise UserError(
            "The zip archive has a password, an unsupported compression method or file names that are not UTF-8. "
            "Extract it and specify the directory."
        ) from None


def _parse_label_array(labels: np.ndarray, class_names: np.ndarray | None, image_count: int) -> list[str | None]:
    if labels.shape not in ((image_count,), (image_count, 1)):
        multi_label_hint = " An image can have one label in this format." if labels.ndim > 1 else ""
        raise UserError(
            f"'labels' has shape {labels.shape}, but {image_count} images need ({image_count},).{multi_label_hint}"
        )
    if class_names is not None and labels.dtype.kind not in "SU":
        invalid_indices = np.flatnonzero(~np.isin(labels, np.arange(class_names.size)))
        if len(invalid_indices):
            index = invalid_indices[0]
            raise UserError(
                f"labels[{index}] is {labels.flat[index]}, but 'classes' has indices 0 to {class_names.size - 1}."
            )
        labels = class_names.ravel()[labels.astype(int)]
    cells = np.char.decode(labels) if labels.dtype.kind == "S" else labels
    return [parse_label(cell, f"labels[{index}]") for index, cell in enumerate(cells.ravel().tolist())]


def _read_class_directories(file_readers: Mapping[PathParts, Callable[[], bytes]]) -> LabeledImages:
    """Decode each image and label it with the name of its directory.

    Leading directories that all images share are ignored. An image outside the class directories has no label.
    """
    paths = sorted(path for path in file_readers if not _is_ignored(path))
    names_by_depth = zip(*(path[:-1] for path in paths), strict=False)
    root_depth = len(list(takewhile(lambda names: len(set(names)) == 1, names_by_depth)))
    labeled_path_length = root_depth + 2
    for path in paths:
        if len(path) > labeled_path_length:
            raise UserError(
                f"{'/'.join(path)} is in a subdirectory of a class directory. "
                "Specify a directory or zip archive that has one directory of images for each class."
            )
    images = []
    for path in paths:
        try:
            images.append(decode_image(file_readers[path]()))
        except MediaError as error:
            raise UserError(f"{'/'.join(path)} cannot be read: {error}. Convert or remove it.") from None
    labels = [parse_label(path[-2], path[-2]) if len(path) == labeled_path_length else None for path in paths]
    return images, labels


def _is_ignored(path: PathParts) -> bool:
    is_hidden = any(part.startswith(".") or part.lower() in IGNORED_FILENAMES for part in path)
    return not path or is_hidden or path[-1].lower().endswith(IGNORED_SUFFIXES)
