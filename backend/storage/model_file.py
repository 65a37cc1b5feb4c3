"""The container of a saved model: a safetensors file with named tensors, and a JSON header in its metadata."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from backend.domain.errors import UserError
from backend.storage.migrations import model_format_1
from backend.storage.project_paths import replace_atomically

# The number is the format's version. Any change to the header's schema or a tensor's name needs a new one.
HEADER_KEY = "labelloop.model.2"

type Tensors = Mapping[str, np.ndarray]


def write_model_file(path: Path, header: BaseModel, tensors: Tensors) -> None:
    """Write a model file atomically."""
    contiguous_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    with replace_atomically(path) as temporary_path:
        save_file(contiguous_tensors, temporary_path, {HEADER_KEY: header.model_dump_json()})


def read_model_file[HeaderT: BaseModel, ModelT](
    path: Path, header_type: type[HeaderT], deserialize: Callable[[HeaderT, Tensors], ModelT]
) -> ModelT:
    """Return `deserialize(header, tensors)` for a file of any released format. The file is not modified."""
    try:
        with safe_open(path, "numpy") as file:
            metadata, tensor_names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in tensor_names}
        if HEADER_KEY in metadata:
            header = json.loads(metadata[HEADER_KEY])
        else:
            header, tensors = model_format_1.upgrade(json.loads(metadata[model_format_1.HEADER_KEY]), tensors)
        return deserialize(header_type.model_validate(header), tensors)
    except OSError, SafetensorError, LookupError, ValueError, TypeError, AttributeError:
        raise UserError(f"{path} is missing or corrupt, or is not a model that this labelloop reads.") from None
