"""The files of one project in the data directory."""

import contextlib
import shutil
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from backend.domain.errors import CorruptFileError

# A limit far above the duration of any command, after which its temporary directory counts as abandoned.
TEMPORARY_DIRECTORY_MAX_AGE_SECONDS = 24 * 3600


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class ProjectPaths:
    """The paths under `projects/ID`, and the operations on its weight files."""

    directory: Path

    @property
    def embedding_cache(self) -> Path:
        return self.directory / "vectors.sqlite"

    @property
    def media_cache(self) -> Path:
        return self.directory / "pictures"

    @property
    def latest_model(self) -> Path:
        """The model of the latest round."""
        return self.directory / "latest.safetensors"

    @property
    def export_archive(self) -> Path:
        """The latest export that the dashboard completed."""
        return self.directory / "export.zip"

    def get_version_path(self, number: int) -> Path:
        return self.directory / "versions" / f"{number}.safetensors"

    def get_weights_path(self, run_id: str | None) -> Path:
        return self.directory / "runs" / f"{run_id}.safetensors"

    def has_weights(self, run_id: str | None) -> bool:
        """Return whether the weight file of a fine-tuning run exists and has a valid header."""
        try:
            with safe_open(self.get_weights_path(run_id), "numpy"):
                return True
        except OSError, SafetensorError:
            return False

    def read_weights(self, run_id: str | None) -> bytes:
        if not self.has_weights(run_id):
            raise CorruptFileError(self.get_weights_path(run_id))
        return self.get_weights_path(run_id).read_bytes()

    def write_weights(self, run_id: str | None, weights: bytes) -> None:
        with replace_atomically(self.get_weights_path(run_id)) as temporary_path:
            temporary_path.write_bytes(weights)

    def delete_other_weights(self, retained_run_ids: Collection[str | None]) -> None:
        """Delete the weight files of all runs except `retained_run_ids`."""
        for file in set(self.directory.glob("runs/*")) - set(map(self.get_weights_path, retained_run_ids)):
            file.unlink()

    def create_temporary_directory(self) -> tempfile.TemporaryDirectory[str]:
        """Return a directory that is as private as the data directory, and is deleted with the project."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="scratch-", dir=self.directory)

    def delete_abandoned_files(self) -> None:
        """Delete the partial files of a killed server, and the temporary directories of killed commands."""
        for file in (*self.directory.glob("*.partial"), *self.directory.glob("versions/*.partial")):
            file.unlink(missing_ok=True)
        for directory in self.directory.glob("scratch-*"):
            with contextlib.suppress(OSError):
                if directory.stat().st_mtime < time.time() - TEMPORARY_DIRECTORY_MAX_AGE_SECONDS:
                    shutil.rmtree(directory)
