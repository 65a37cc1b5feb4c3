"""The interface through which the job handlers use a text or an image encoder."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from backend.domain.errors import UserError
from backend.domain.options import Options
from backend.domain.status import TrainingReport
from backend.jobs.messages import ClassifierExportRequest
from strategies.classification.targets import ClassTargets
from strategies.feature_pool import FeaturePool

MAX_CAUSE_LENGTH = 200


@dataclass(frozen=True)
class TrainingInput:
    """The labels and settings of one training job."""

    targets: ClassTargets
    teacher_pool: FeaturePool | None
    """The frozen features of the contents. Without them, a paper's own protocol is used."""
    options: Options
    seed: int


class FineTunedModel[ContentT](Protocol):
    def embed(self, contents: Sequence[ContentT], /) -> np.ndarray: ...

    def predict(self, contents: Sequence[ContentT], /) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of its own head, and the embeddings."""

    def save(self, path: Path) -> None: ...


class EncoderBackend[ContentT](Protocol):
    """The operations on one encoder."""

    def load_pretrained(self) -> None:
        """Load the frozen encoder, unless it is in memory already."""

    def embed(self, contents: Sequence[ContentT]) -> list[np.ndarray]:
        """Return one matrix for each output of the frozen encoder."""

    def fine_tune(
        self, contents: Sequence[ContentT], training_input: TrainingInput
    ) -> tuple[FineTunedModel[ContentT], TrainingReport]: ...

    def load_fine_tuned(self, weights_path: Path) -> FineTunedModel[ContentT]: ...

    def export_classifier(self, request: ClassifierExportRequest, weights_path: Path, directory: Path) -> np.ndarray:
        """Write a standalone classifier to `directory`, and return its class mask for the evaluation contents."""


type AnyEncoderBackend = EncoderBackend[Any]


@contextlib.contextmanager
def explain_loading_error(encoder_name: str) -> Iterator[None]:
    """Convert a failure to read or download an encoder into a `UserError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0][:MAX_CAUSE_LENGTH]
        raise UserError(
            f"Cannot load the encoder {encoder_name!r}: {cause} It must be a directory or a "
            "Hugging Face model with safetensors weights, and the first use needs the network."
        ) from None
