"""A worker that answers jobs at once with synthetic embeddings, in which the classes are linearly separable."""

import io
import tarfile
import zlib
from functools import cache

import numpy as np
import safetensors.numpy

from backend.domain.status import TrainingReport
from backend.jobs import messages
from backend.jobs.payload import payload_exists, read_payload, write_payload
from backend.jobs.runner import QUEUE_NAMES, WorkerStatus
from tests.backend.fakes.sample_data import get_true_class

DIMENSION_COUNT = 12
NOISE_SCALE = 0.2
WEIGHTS = safetensors.numpy.save({"weight": np.ones(1, np.float32)})


@cache
def _create_random_vector(text):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(DIMENSION_COUNT, np.float32)


def embed_texts(texts):
    """Return a unit vector for each text: the direction of its first word, plus noise that depends on all of it."""
    rows = np.stack(
        [_create_random_vector(get_true_class(text)) + NOISE_SCALE * _create_random_vector(text) for text in texts]
    )
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class _Job:
    def __init__(self, worker, queue_name, url):
        self._worker, self._queue_name, self._url = worker, queue_name, url

    def is_done(self):
        if self._queue_name in self._worker.paused_queues:
            return False
        if payload_exists(f"{self._url}/input"):
            result = self._worker.handle_request(messages.decode_message(read_payload(f"{self._url}/input")))
            if error := self._worker.error_by_queue.get(self._queue_name):
                result = messages.JobFailure(error=error)
            write_payload(f"{self._url}/result", messages.encode_message(result))
        return True

    def cancel(self):
        """Do nothing: a job runs only when it is polled."""


class FakeWorker:
    """Implements `JobRunner` and `JobExecutor`, and records each request that it executes."""

    def __init__(self):
        self.requests = []
        self.paused_queues = set()
        self.error_by_queue = {}
        self.upstream_commit = "commit-1"
        """The commit that is loaded for an encoder that names none."""

    @property
    def embedding_requests(self):
        return [request for request in self.requests if isinstance(request, messages.EmbeddingRequest)]

    @property
    def fine_tuning_requests(self):
        return [request for request in self.requests if isinstance(request, messages.FineTuningRequest)]

    def submit(self, queue_name, url):
        return _Job(self, queue_name, url)

    def get_worker_status(self):
        return WorkerStatus(dict.fromkeys(QUEUE_NAMES, 1))

    def execute(self, request, result_type):
        result = self.handle_request(request)
        assert isinstance(result, result_type)
        return result

    def handle_request(self, request):
        self.requests.append(request)
        embeddings = embed_texts(request.contents)
        match request:
            case messages.EmbeddingRequest(encoders=encoders):
                return messages.EmbeddingResult(
                    embeddings={name: embeddings for encoder in encoders for name in encoder.output_names},
                    commits={encoder.cache_name: encoder.commit or self.upstream_commit for encoder in encoders},
                    duration_seconds=0.1,
                )
            case messages.FineTuningRequest():
                report = TrainingReport(model="setfit", self_training="hast", device="cpu")
                return messages.FineTuningResult(embeddings=embeddings, report=report, attachment=WEIGHTS)
        true_classes = list(map(get_true_class, request.evaluation_contents))
        class_mask = np.array([[name == each for name in request.class_names] for each in true_classes], bool)
        return messages.ClassifierExportResult(predicted_class_mask=class_mask, attachment=_create_archive())


def _create_archive():
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.addfile(tarfile.TarInfo("config.json"))
        return buffer.getvalue()
