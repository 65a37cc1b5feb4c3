"""Synchronous execution of jobs, for callers that wait for the result: finalization and simulation."""

import pkgutil
from dataclasses import dataclass
from typing import Protocol

from backend.domain.clock import Clock
from backend.domain.errors import UserError
from backend.jobs.messages import EmbeddingRequest, JobFailure, JobRequest, Message
from backend.jobs.payload import format_artifact_error
from backend.jobs.runner import JobRunner, QueueName
from backend.jobs.submission import SubmittedJob

# It is resolved by name on first use, because it imports torch.
REQUEST_HANDLER = "backend.worker.handlers.handle_request"
# A design choice: short beside a job, which takes seconds.
POLL_INTERVAL_SECONDS = 0.1


class JobExecutor(Protocol):
    def execute[ResultT: Message](self, request: JobRequest, result_type: type[ResultT]) -> ResultT:
        """Return the result of `request`, or raise `UserError` if it fails."""


class InProcessExecutor:
    """Executes each job in the calling process. Commands use it, and the server must not."""

    def execute[ResultT: Message](self, request: JobRequest, result_type: type[ResultT]) -> ResultT:
        result = pkgutil.resolve_name(REQUEST_HANDLER)(request)
        assert isinstance(result, result_type)
        return result


@dataclass(frozen=True)
class WorkerExecutor:
    """Executes each job on a worker, with its files under `parent_url`."""

    runner: JobRunner
    parent_url: str
    clock: Clock

    def execute[ResultT: Message](self, request: JobRequest, result_type: type[ResultT]) -> ResultT:
        queue_name: QueueName = "embed" if isinstance(request, EmbeddingRequest) else "train"
        try:
            result = self._wait_for_result(
                SubmittedJob.submit(self.runner, queue_name, self.parent_url, request), result_type
            )
        except OSError as error:
            raise UserError(format_artifact_error(error)) from None
        if isinstance(result, JobFailure):
            raise UserError(f"A {queue_name} job failed. {result.error}")
        return result

    def _wait_for_result[ResultT: Message](self, job: SubmittedJob, result_type: type[ResultT]) -> ResultT | JobFailure:
        try:
            while (result := job.poll(result_type)) is None:
                if error := self.runner.get_worker_status().error:
                    raise UserError(error)
                self.clock.sleep(POLL_INTERVAL_SECONDS)
            return result
        finally:
            job.discard()
