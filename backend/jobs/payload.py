"""A job's input or result, and its storage under the artifact root.

The artifact root (a directory or an fsspec URL) and Redis are the only resources that a worker shares with the server.
"""

import contextlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import fsspec
import numpy as np
import safetensors.numpy

HEADER_FILENAME = "header.json"
TENSORS_FILENAME = "tensors.safetensors"
BLOB_FILENAME = "blob.bin"

# Object stores have no directories. Their `makedirs` can create the bucket, and needs permissions on the whole bucket.
OBJECT_STORE_PROTOCOLS = frozenset({"s3", "s3a", "gs", "gcs", "abfs", "az"})


@dataclass(frozen=True)
class Payload:
    """The data that is sent to a job, or that a job returns."""

    header: bytes
    """A JSON message. The sender serializes it and the receiver validates it."""
    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    blob: bytes = b""
    """Opaque binary data, such as the weights of a fine-tuned model."""


def write_payload(url: str, payload: Payload) -> None:
    """Store `payload` under `url`. A missing directory is created; a missing bucket raises `OSError`."""
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in payload.tensors.items()}
    with _open_filesystem(url) as (filesystem, directory):
        if fsspec.utils.get_protocol(url) not in OBJECT_STORE_PROTOCOLS:
            filesystem.makedirs(directory, exist_ok=True)
        filesystem.pipe_file(f"{directory}/{TENSORS_FILENAME}", safetensors.numpy.save(tensors))
        filesystem.pipe_file(f"{directory}/{BLOB_FILENAME}", payload.blob)
        # The header is written last, so its presence implies that the other files are complete.
        filesystem.pipe_file(f"{directory}/{HEADER_FILENAME}", payload.header)


def read_payload(url: str) -> Payload:
    """Return the payload that is stored under `url`. Raise `OSError` if it cannot be read."""
    with _open_filesystem(url) as (filesystem, directory):
        header = filesystem.cat_file(f"{directory}/{HEADER_FILENAME}")
        serialized_tensors = filesystem.cat_file(f"{directory}/{TENSORS_FILENAME}")
        blob = filesystem.cat_file(f"{directory}/{BLOB_FILENAME}")
    return Payload(header, safetensors.numpy.load(serialized_tensors), blob)


def payload_exists(url: str) -> bool:
    """Return whether a complete payload is stored under `url`."""
    with _open_filesystem(url) as (filesystem, directory):
        return HEADER_FILENAME in _list_filenames(filesystem, directory)


def remove_artifacts(url: str) -> None:
    """Delete everything under `url`. It is not an error if nothing is there."""
    with contextlib.suppress(FileNotFoundError), _open_filesystem(url) as (filesystem, directory):
        filesystem.invalidate_cache(directory)
        filesystem.rm(directory, recursive=True)


def get_project_artifact_url(artifact_root: str, project_id: int) -> str:
    """Return the URL under which the payloads of project `project_id` are stored."""
    return f"{artifact_root}/{project_id}"


def clear_project_artifacts(artifact_root: str, project_id: int) -> None:
    """Delete the payloads of project `project_id`. Do nothing if `artifact_root` is unreachable."""
    with contextlib.suppress(OSError):
        remove_artifacts(get_project_artifact_url(artifact_root, project_id))


def resolve_artifact_root(option: str | None, data_directory: Path = Path()) -> str:
    """Return the artifact root for the `--artifacts` value `option`, by default a subdirectory of `data_directory`.

    A path is made absolute, because a worker may have a different working directory.
    """
    artifact_root = option or str(data_directory / "artifacts")
    if "://" in artifact_root:
        return artifact_root.rstrip("/")
    return str(Path(artifact_root).expanduser().resolve())


def format_artifact_error(error: OSError) -> str:
    """Return a message for the operator with the cause of `error` and the remedy."""
    return (
        f"Cannot use the artifact location ({error.strerror or type(error).__name__}). Check --artifacts and its free "
        "space; S3 needs an existing bucket, labelloop's `s3` extra and the AWS_* variables."
    )


def _list_filenames(filesystem: fsspec.AbstractFileSystem, directory: str) -> set[str]:
    """Return the names of the entries in `directory`, or an empty set if it does not exist.

    A listing is used instead of `exists`, because S3 can answer a request for a missing key with 403 instead of 404
    when the credentials may not list the whole bucket.
    """
    filesystem.invalidate_cache(directory)
    try:
        return {posixpath.basename(path) for path in filesystem.ls(directory, detail=False)}
    except FileNotFoundError, NotADirectoryError:
        return set()


@contextlib.contextmanager
def _open_filesystem(url: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yield the file system of `url` and the path in it, and convert every exception to `OSError`.

    Only the name of the exception class is kept, because a storage library's message may contain an access key.
    """
    try:
        yield fsspec.url_to_fs(url)
    except OSError:
        raise
    except Exception as error:
        raise OSError(0, type(error).__name__) from None
