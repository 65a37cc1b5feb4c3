"""Resolution of an encoder's name and commit to a local directory. This module does not import torch.

It is the only code that contacts the Hugging Face Hub. The libraries load from the directory that it returns,
because given a name they send requests even for a cached model, some of them without a timeout.
"""

import json
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from huggingface_hub import constants, hf_hub_download, model_info
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils._validators import validate_repo_id

# A design choice: an unresponsive hub is reported within 30 seconds. HF_HUB_ETAG_TIMEOUT overrides it.
DEFAULT_METADATA_TIMEOUT_SECONDS = 20

_COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")
_WEIGHT_FILENAME_PATTERN = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
# The suffixes of configuration and tokenizer files.
_AUXILIARY_SUFFIXES = frozenset({".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja"})
_VOCABULARY_PATTERNS = ("tokenizer.json", "vocab.*", "*.model")
_IMAGE_PROCESSOR_FILENAMES = ("preprocessor_config.json", "processor_config.json")
# Lists the modules of a sentence-transformers model, each with its subdirectory.
_MODULES_FILENAME = "modules.json"


@dataclass(frozen=True)
class ResolvedEncoder:
    """The directory of an encoder's files, and their hub commit, which is None for a local directory."""

    path: Path
    commit: str | None


def resolve_encoder(name: str, commit: str | None) -> ResolvedEncoder:
    """Return the files of the local directory or hub model `name`, downloading them only if they are not cached.

    If `commit` is None, the cached default revision is used, or else the latest one is downloaded.
    Raises ValueError for an invalid argument or a model without safetensors weights, and OSError if the
    download fails.
    """
    if Path(name).is_dir():
        return ResolvedEncoder(Path(name), None)
    repositories = _get_candidate_repositories(name)
    if cached_encoder := _find_cached_encoder(repositories, commit):
        return cached_encoder
    try:
        return _download_encoder(repositories, commit)
    except ValueError:
        raise
    except Exception as error:
        # The HTTP client and hf_xet raise exception types of their own.
        raise OSError(f"Downloading {name!r} from {constants.ENDPOINT} failed: {_format_error(error)}") from error


def is_encoder_cached(name: str, commit: str | None = None) -> bool:
    """Return whether `resolve_encoder` would succeed without a request to the hub."""
    try:
        return Path(name).is_dir() or _find_cached_encoder(_get_candidate_repositories(name), commit) is not None
    except (OSError, ValueError):
        return False


@dataclass(frozen=True)
class _CachedRepository:
    """One model's directory in the Hugging Face cache, which may not exist yet."""

    repository_id: str

    @property
    def directory(self) -> Path:
        return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=self.repository_id, repo_type="model"))

    @property
    def default_ref_path(self) -> Path:
        return self.directory / "refs" / constants.DEFAULT_REVISION

    def get_snapshot_path(self, commit: str) -> Path:
        return self.directory / "snapshots" / commit

    def get_manifest_path(self, commit: str) -> Path:
        """Return the path of the list of required files, which is written before they are downloaded."""
        return self.directory / "labelloop" / f"{commit}.json"

    def read_default_commit(self) -> str | None:
        return self.default_ref_path.read_text().strip() if self.default_ref_path.is_file() else None

    def is_snapshot_complete(self, commit: str) -> bool:
        snapshot, manifest_path = self.get_snapshot_path(commit), self.get_manifest_path(commit)
        if manifest_path.is_file():
            return all((snapshot / filename).is_file() for filename in json.loads(manifest_path.read_bytes()))
        # `from_pretrained` writes no manifest, so its snapshots are judged by their structure.
        if (snapshot / _MODULES_FILENAME).is_file():
            modules = _read_modules(snapshot / _MODULES_FILENAME)
            return all(_is_module_complete(snapshot / path, module_type) for path, module_type in modules)
        if any((snapshot / filename).is_file() for filename in _IMAGE_PROCESSOR_FILENAMES):
            return _has_model_files(snapshot)
        # A module list that exists upstream defines the pooling, so it must not be omitted unnoticed.
        has_no_module_list = (self.directory / ".no_exist" / commit / _MODULES_FILENAME).is_file()
        return (has_no_module_list or constants.HF_HUB_OFFLINE) and _is_module_complete(snapshot, "Transformer")


def _get_candidate_repositories(name: str) -> list[_CachedRepository]:
    """Return the repositories that `name` may mean. sentence-transformers lets its organization be omitted."""
    try:
        validate_repo_id(name)
    except ValueError:
        raise ValueError(f"{name!r} is neither a directory nor a valid Hugging Face model name.") from None
    repository_ids = [name] if "/" in name else [name, f"sentence-transformers/{name}"]
    return [_CachedRepository(repository_id) for repository_id in repository_ids]


def _find_cached_encoder(repositories: list[_CachedRepository], commit: str | None) -> ResolvedEncoder | None:
    if commit is not None and not _COMMIT_PATTERN.fullmatch(commit):
        raise ValueError(f"commit must be 40 hexadecimal digits; got {commit!r}.")
    for repository in repositories:
        cached_commit = commit or repository.read_default_commit()
        if cached_commit and repository.is_snapshot_complete(cached_commit):
            return ResolvedEncoder(repository.get_snapshot_path(cached_commit), cached_commit)
    return None


def _read_modules(modules_path: Path) -> list[tuple[str, str]]:
    """Return the subdirectory and class name of each module in a `modules.json` file."""
    try:
        modules = json.loads(modules_path.read_bytes())
        return [(module["path"], module["type"].rpartition(".")[2]) for module in modules]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{modules_path} is not a valid module list: {_format_error(error)}") from error


def _is_module_complete(directory: Path, module_type: str) -> bool:
    match module_type:
        case "Normalize":
            return True
        case "Transformer":
            has_vocabulary = any(any(directory.glob(pattern)) for pattern in _VOCABULARY_PATTERNS)
            return has_vocabulary and _has_model_files(directory)
        case "Dense":
            return _has_model_files(directory)
        case _:
            return (directory / "config.json").is_file()


def _has_model_files(directory: Path) -> bool:
    """Return whether `directory` holds a configuration and all of its safetensors weights."""
    index_path = directory / "model.safetensors.index.json"
    weight_filenames = {"model.safetensors"}
    if index_path.is_file():
        weight_filenames = set(json.loads(index_path.read_bytes()).get("weight_map", {}).values())
    return all((directory / filename).is_file() for filename in ("config.json", *weight_filenames))


def _download_encoder(repositories: list[_CachedRepository], commit: str | None) -> ResolvedEncoder:
    repository, resolved_commit, filenames = _fetch_file_list(repositories, commit)

    def download_file(filename: str) -> Path:
        return Path(hf_hub_download(repository.repository_id, filename, revision=resolved_commit))

    modules = _read_modules(download_file(_MODULES_FILENAME)) if _MODULES_FILENAME in filenames else []
    required_filenames = _select_required_files(filenames, {path for path, _ in modules if path})
    if not any(filename.endswith(".safetensors") for filename in required_filenames):
        raise ValueError(f"{repository.repository_id!r} has no safetensors weights at commit {resolved_commit}.")
    _write_atomically(repository.get_manifest_path(resolved_commit), json.dumps(required_filenames))
    for filename in required_filenames:
        download_file(filename)
    if commit is None:
        _write_atomically(repository.default_ref_path, resolved_commit)
    return ResolvedEncoder(repository.get_snapshot_path(resolved_commit), resolved_commit)


def _fetch_file_list(
    repositories: list[_CachedRepository], commit: str | None
) -> tuple[_CachedRepository, str, list[str]]:
    """Return the first of `repositories` that exists on the hub, with its commit and filenames."""
    repository, *alternatives = repositories
    has_explicit_timeout = bool(os.environ.get("HF_HUB_ETAG_TIMEOUT"))
    timeout = constants.HF_HUB_ETAG_TIMEOUT if has_explicit_timeout else DEFAULT_METADATA_TIMEOUT_SECONDS
    try:
        metadata = model_info(repository.repository_id, revision=commit, timeout=timeout)
    except RepositoryNotFoundError:
        if not alternatives:
            raise
        return _fetch_file_list(alternatives, commit)
    if not metadata.sha or not _COMMIT_PATTERN.fullmatch(metadata.sha) or commit not in (None, metadata.sha):
        raise OSError(f"the hub returned commit {metadata.sha!r} for revision {commit or 'main'!r}.")
    return repository, metadata.sha, [sibling.rfilename for sibling in metadata.siblings or ()]


def _select_required_files(filenames: list[str], module_directories: set[str]) -> list[str]:
    """Return the configuration, tokenizer and safetensors files at the top level and in `module_directories`."""

    def is_required(path: PurePosixPath) -> bool:
        is_in_model = len(path.parts) == 1 or any(path.is_relative_to(module) for module in module_directories)
        is_auxiliary = path.suffix in _AUXILIARY_SUFFIXES and ".bin" not in path.suffixes
        return is_in_model and (is_auxiliary or bool(_WEIGHT_FILENAME_PATTERN.fullmatch(path.name)))

    return [filename for filename in filenames if is_required(PurePosixPath(filename))]


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def _format_error(error: Exception) -> str:
    """Return the type and message of `error` on one line."""
    return " ".join([f"{type(error).__name__}:", *str(error).split()])
