"""The options that several commands take, and their conversion into the objects that services need."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import platformdirs
import typer
from pydantic import ValidationError

from backend.domain.errors import UserError, format_validation_error
from backend.domain.options import Options

if TYPE_CHECKING:
    from backend.label_studio.client import LabelStudioClient
    from backend.storage.data_directory import DataDirectory

DATA_DIRECTORY = platformdirs.user_data_path("labelloop")
CACHE_DIRECTORY = platformdirs.user_cache_path("labelloop")
# The range of an SQLite integer.
MAX_PROJECT_ID = 2**63 - 1


def create_option(
    name: str,
    help: str,
    *variable_aliases: str,
    min: float | None = None,
    max: float | None = None,
    panel: str | None = None,
) -> object:
    """Return the option `--name`, which is also read from the variable LABELLOOP_NAME and from `variable_aliases`."""
    variable = "LABELLOOP_" + name.partition("/")[0].upper().replace("-", "_")
    return typer.Option(
        f"--{name}", help=help, envvar=[variable, *variable_aliases], min=min, max=max, rich_help_panel=panel
    )


DataPath = Annotated[Path, create_option("data-dir", "Where labelloop keeps its state.")]
AsJson = Annotated[bool, create_option("json", "Print one JSON object.")]
LabelStudioUrl = Annotated[
    str | None,
    create_option("label-studio-url", "Label Studio's URL. Put a token in LABEL_STUDIO_API_KEY.", "LABEL_STUDIO_URL"),
]
ProjectId = Annotated[
    int, create_option("project", "The id in the URL of the project's page.", min=1, max=MAX_PROJECT_ID)
]
ImageHosts = Annotated[
    list[str] | None,
    create_option("image-host", "A private host or network that tasks' files may come from. Repeat for more."),
]
RedisUrl = Annotated[
    str | None, create_option("redis-url", "The Redis through which jobs reach RQ workers.", "REDIS_URL")
]
Artifacts = Annotated[
    str | None,
    create_option("artifacts", "A directory or fsspec URL that workers share. Default: in the data directory."),
]
TextColumn = Annotated[str | None, create_option("text-column", "The file's column of texts.")]
TextColumns = Annotated[list[str] | None, create_option("text-column", "A column of texts. Repeat it for several.")]
LabelColumn = Annotated[str | None, create_option("label-column", "The file's column of labels.")]


def read_secret(variable: str) -> str | None:
    """Return `variable`, or the file that VARIABLE_FILE names. A secret is no option: command lines are public."""
    if (value := os.environ.get(variable)) or not (file := os.environ.get(f"{variable}_FILE")):
        return value
    try:
        return Path(file).read_text("utf-8").strip()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the file that {variable}_FILE names ({type(error).__name__}).") from None


def create_client(url: str | None) -> LabelStudioClient:
    """Return a client for `url` and LABEL_STUDIO_API_KEY, after validating both. It sends no request."""
    from backend.label_studio.client import LabelStudioClient
    from backend.label_studio.transport import Transport

    token = (read_secret("LABEL_STUDIO_API_KEY") or "").strip()
    if not url or not token:
        raise UserError(
            "Set LABEL_STUDIO_URL to Label Studio's address, and LABEL_STUDIO_API_KEY to a token from its "
            "Account & Settings, Personal Access Token."
        )
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise UserError("LABEL_STUDIO_API_KEY must be the token alone, with no spaces and no `Token` or `Bearer`.")
    if not _is_valid_base_url(url := url.strip()):
        raise UserError("LABEL_STUDIO_URL must look like http://localhost:8080, with no user name, password or query.")
    return LabelStudioClient(Transport(url, token))


def has_database(data_path: Path) -> bool:
    """Return whether a server has used `data_path`."""
    from backend.storage.engine import DATABASE_FILENAME

    return (data_path.expanduser() / DATABASE_FILENAME).is_file()


def open_data_directory(data_path: Path) -> DataDirectory:
    """Open a data directory that a server has used. No other is created."""
    from backend.storage.data_directory import DataDirectory

    if not has_database(data_path):
        raise UserError(f"No server has used {data_path}. Give the --data-dir that `labelloop serve` was given.")
    return DataDirectory(data_path)


def with_learning_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `options` parameter of `command` by one command-line option for each field of `Options`."""

    @functools.wraps(command)
    def call_with_options(**arguments: object) -> None:
        values = {name: arguments.pop(name) for name in Options.model_fields}
        if values["encoder"] and (directory := Path(str(values["encoder"])).expanduser()).is_dir():
            values["encoder"] = str(directory.resolve())
        try:
            options = Options.model_validate(values)
        except ValidationError as error:
            raise UserError(format_validation_error(error)) from None
        command(**arguments, options=options)

    parameters = [
        parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"
    ]
    for name, field in Options.model_fields.items():
        flag = name.replace("_", "-")
        flags = f"{flag}/--no-{flag}" if field.annotation is bool else flag
        annotation = Annotated[field.annotation, create_option(flags, field.description or "", panel="Learning")]  # type: ignore[name-defined]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)
        )
    call_with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_with_options


def _is_valid_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_valid_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_valid_host and url.isprintable() and not {"?", "#"} & set(url)
