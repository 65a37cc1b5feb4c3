"""A runner whose jobs the tests finish explicitly, and the messages that those tests send."""

from dataclasses import dataclass

from backend.domain.encoders import PIXEL_ENCODER
from backend.jobs.messages import EmbeddingRequest, EmbeddingResult, encode_message
from backend.jobs.payload import write_payload
from backend.jobs.runner import WorkerStatus

REQUEST = EmbeddingRequest(encoders=(PIXEL_ENCODER,), contents=["text"])
RESULT = EmbeddingResult(embeddings={}, commits={}, duration_seconds=1.5)


@dataclass
class FakeJob:
    """A `JobHandle` that is done once `finish` has been called."""

    queue_name: str
    url: str
    has_finished: bool = False
    is_cancelled: bool = False

    def finish(self, result):
        """End the job with the message `result`. With None, it ends as if its worker had been killed."""
        if result is not None:
            write_payload(f"{self.url}/result", encode_message(result))
        self.has_finished = True

    def is_done(self):
        return self.has_finished

    def cancel(self):
        self.is_cancelled = True


class FakeRunner:
    """A `JobRunner` that records its jobs and runs none."""

    def __init__(self):
        self.jobs = []
        self.worker_error = None

    def submit(self, queue_name, url):
        self.jobs.append(FakeJob(queue_name, url))
        return self.jobs[-1]

    def get_worker_status(self):
        return WorkerStatus({"embed": 1, "train": 1}, self.worker_error)
