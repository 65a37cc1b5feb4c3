import contextlib

import numpy as np
import pytest

from backend.dataset_io import Examples
from backend.domain.keys import hash_content
from backend.domain.status import TrainingReport
from backend.jobs.messages import (
    EmbeddingRequest,
    EmbeddingResult,
    FineTuningRequest,
    FineTuningResult,
    ReferenceTrainingResult,
)
from backend.simulation.dataset import create_dataset
from backend.simulation.interfaces import SimulationContext
from backend.storage.embedding_cache import EmbeddingCache

CLASS_NAMES = ("apple", "banana", "cherry")


def embed_texts(texts):
    """Return noisy embeddings whose first dimensions indicate the class names that occur in each text."""
    noise = [np.random.default_rng(hash_content(text)).normal(0, 0.1, 8) for text in texts]
    signal = [[name in text for name in CLASS_NAMES] + [0] * 5 for text in texts]
    return np.add(noise, signal).astype(np.float32)


class FakeExecutor:
    """A `JobExecutor` that records its requests, and answers them with `embed_texts`."""

    def __init__(self):
        self.requests = []

    def get_requests(self, request_type):
        return [request for request in self.requests if isinstance(request, request_type)]

    def execute(self, request, result_type):
        self.requests.append(request)
        if isinstance(request, EmbeddingRequest):
            (encoder,) = request.encoders
            embeddings = dict.fromkeys(encoder.output_names, embed_texts(request.contents))
            return EmbeddingResult(embeddings=embeddings, commits={}, duration_seconds=0)
        if isinstance(request, FineTuningRequest):
            report = TrainingReport.model_construct()
            return FineTuningResult(embeddings=embed_texts(request.contents), report=report, attachment=b"weights")
        embeddings = embed_texts(request.prediction_contents)
        scores = np.exp(embeddings[:, : len(CLASS_NAMES)])
        return ReferenceTrainingResult(probabilities=scores / scores.sum(axis=1, keepdims=True), embeddings=embeddings)


@pytest.fixture
def executor():
    return FakeExecutor()


@pytest.fixture
def context(executor, tmp_path):
    with contextlib.closing(EmbeddingCache(tmp_path / "embeddings.sqlite")) as cache:
        yield SimulationContext(cache, executor)


@pytest.fixture
def dataset():
    """120 pool texts and 30 test texts in three separable classes."""
    labels = [CLASS_NAMES[index % 3] for index in range(150)]
    return create_dataset(Examples([f"{label} {index}" for index, label in enumerate(labels)], labels), None)
