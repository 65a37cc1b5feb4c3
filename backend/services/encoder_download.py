"""The download of encoders, for a site that has no internet access."""

import numpy as np

from backend.domain.contents import Content, Modality
from backend.features.encoders import DEFAULT_ENCODER_NAMES, create_encoder_spec
from backend.jobs.executor import JobExecutor
from backend.jobs.messages import EmbeddingRequest, EmbeddingResult

SAMPLE_CONTENTS: dict[Modality, Content] = {"text": "text", "image": np.zeros((32, 32), np.uint8)}


def list_encoders(modality: Modality | None, encoder_name: str | None) -> list[tuple[Modality, str]]:
    """Return `encoder_name`, or else the default encoders of `modality`, which is every modality for None."""
    if encoder_name:
        return [(modality or "text", encoder_name)]
    return [(kind, name) for kind, names in DEFAULT_ENCODER_NAMES.items() if modality in (None, kind) for name in names]


def download_encoder(modality: Modality, name: str, executor: JobExecutor) -> None:
    """Download an encoder into the Hugging Face cache, and verify that it can embed a content."""
    request = EmbeddingRequest(encoders=(create_encoder_spec(modality, name),), contents=[SAMPLE_CONTENTS[modality]])
    executor.execute(request, EmbeddingResult)
