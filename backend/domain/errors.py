"""The exceptions whose messages are shown to users."""

from pathlib import Path

from pydantic import ValidationError

# Limits on the length of a validation message.
MAX_REPORTED_ERROR_COUNT = 5
MAX_LOCATION_LENGTH = 60


class UserError(Exception):
    """An error that the operator can correct. The message names the cause and the remedy.

    The message reaches the log and the status, so it must not contain a token or the text of a task.
    """


class StorageError(UserError):
    """The data directory cannot be read or written. State in memory may differ from it, and must be reloaded."""


class CorruptFileError(StorageError):
    """A file that can be rebuilt is corrupt."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is corrupt. The server rebuilds it.")


def format_validation_error(error: ValidationError) -> str:
    """Return the location and cause of each invalid field. The values are omitted, because they may be secrets."""
    return " ".join(
        f"{'.'.join(map(str, detail['loc']))[:MAX_LOCATION_LENGTH]}: {detail['msg']}."
        for detail in error.errors()[:MAX_REPORTED_ERROR_COUNT]
    )
