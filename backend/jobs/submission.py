"""One job's passage through the artifact location and a runner."""

import contextlib
import uuid
from dataclasses import dataclass
from typing import Self

import structlog
from safetensors import SafetensorError

from backend.jobs.messages import JobFailure, JobRequest, Message, decode_message, encode_message
from backend.jobs.payload import read_payload, remove_artifacts, write_payload
from backend.jobs.runner import JobHandle, JobRunner, QueueName

LOST_JOB_ERROR = (
    "It left no result. Either its worker was stopped, perhaps for lack of memory, "
    "or the worker cannot reach the artifact location (--artifacts)."
)

log = structlog.get_logger()


@dataclass(frozen=True)
class SubmittedJob:
    """A job that has been sent to a worker. Its methods raise `OSError` or `UserError` during an outage."""

    handle: JobHandle
    url: str

    @classmethod
    def submit(cls, runner: JobRunner, queue_name: QueueName, parent_url: str, request: JobRequest) -> Self:
        """Write `request` to a new directory under `parent_url`, and enqueue the job."""
        url = f"{parent_url}/{uuid.uuid4().hex}"
        try:
            write_payload(f"{url}/input", encode_message(request))
            return cls(runner.submit(queue_name, url), url)
        except BaseException:
            with contextlib.suppress(OSError):
                remove_artifacts(url)
            raise

    def poll[ResultT: Message](self, result_type: type[ResultT]) -> ResultT | JobFailure | None:
        """Return the result or the failure, or None while the job has not ended."""
        if not self.handle.is_done():
            return None
        try:
            result = decode_message(read_payload(f"{self.url}/result"))
        except (FileNotFoundError, ValueError, KeyError, SafetensorError) as error:
            log.warning("job has no readable result", cause=type(error).__name__)
            return JobFailure(error=LOST_JOB_ERROR, is_lost=True)
        assert isinstance(result, result_type | JobFailure)
        return result

    def discard(self) -> None:
        """Cancel the job if it has not started, and delete its files."""
        self.handle.cancel()
        with contextlib.suppress(OSError):
            remove_artifacts(self.url)
