"""The asynchronous jobs of one project in one queue: at most one at a time, with bounded retries."""

import contextlib
from collections.abc import Iterator

import structlog

from backend.domain.backoff import Backoff
from backend.domain.clock import Clock
from backend.domain.errors import UserError
from backend.jobs.messages import JobFailure, JobRequest, Message
from backend.jobs.payload import format_artifact_error, remove_artifacts
from backend.jobs.runner import JobRunner, QueueName
from backend.jobs.submission import SubmittedJob

# Design choices. A lost job gets more attempts, because its worker, the disk or the network may be the cause.
MAX_FAILURE_COUNT = 4
MAX_LOST_COUNT = 20
RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=30)
OUTAGE_RETRY_SECONDS = 5

log = structlog.get_logger()


class JobController[ContextT, ResultT: Message]:
    """Submits jobs and collects their results. A context is what the caller needs to interpret a result."""

    def __init__(
        self, runner: JobRunner, queue_name: QueueName, project_url: str, result_type: type[ResultT], clock: Clock
    ) -> None:
        self._runner = runner
        self._queue_name = queue_name
        self._queue_url = f"{project_url}/{queue_name}"
        self._result_type = result_type
        self._clock = clock
        self._current: tuple[SubmittedJob, ContextT] | None = None
        self._retry_at = float("-inf")
        self.failure_count = 0
        """The number of consecutive jobs that have failed or been lost."""
        self._lost_count = 0
        self._has_given_up = False
        self._failure_message: str | None = None
        self._outage_message: str | None = None

    @property
    def error(self) -> str | None:
        if self._has_given_up:
            remedy = "waits for new labels or `labelloop train`"
            return f"{self._failure_message} It has failed {self.failure_count} times, and {remedy}."
        return self._outage_message or self._failure_message

    @property
    def is_running(self) -> bool:
        return self._current is not None

    @property
    def can_submit(self) -> bool:
        return not self.is_running and not self._has_given_up and self._clock.monotonic() >= self._retry_at

    def allow_retry(self) -> None:
        """Allow one more attempt after the retries have been used up."""
        self._has_given_up = False

    def submit(self, request: JobRequest, context: ContextT) -> None:
        """Start a job. During an outage none is started, and `is_running` stays false."""
        with self._handle_outage():
            # This also deletes the input of a job from before a crash, which then ends at once.
            remove_artifacts(self._queue_url)
            self._current = SubmittedJob.submit(self._runner, self._queue_name, self._queue_url, request), context

    def collect(self) -> tuple[ContextT, ResultT] | None:
        """Return the context and the result of a job that has just succeeded."""
        if not self._current or self._clock.monotonic() < self._retry_at:
            return None
        (job, context), result = self._current, None
        with self._handle_outage():
            result = job.poll(self._result_type)
        if result is None:
            return None
        self.cancel()
        if isinstance(result, JobFailure):
            self._record_failure(result)
            return None
        self.failure_count, self._lost_count, self._failure_message = 0, 0, None
        return context, result

    def cancel(self) -> None:
        """Abandon the current job, if any, and delete this queue's files."""
        if self._current:
            self._current[0].discard()
            self._current = None
        with contextlib.suppress(OSError):
            remove_artifacts(self._queue_url)

    def _record_failure(self, failure: JobFailure) -> None:
        self.failure_count += 1
        self._lost_count += failure.is_lost
        self._failure_message = f"The last {self._queue_name} job failed. {failure.error}"
        self._has_given_up = (
            self._lost_count >= MAX_LOST_COUNT or self.failure_count - self._lost_count >= MAX_FAILURE_COUNT
        )
        self._retry_at = self._clock.monotonic() + RETRY_BACKOFF.compute_delay(self.failure_count)
        log.error("job failed", queue=self._queue_name, cause=failure.error)

    @contextlib.contextmanager
    def _handle_outage(self) -> Iterator[None]:
        """Defer jobs while Redis or the artifact location is unavailable. Rounds continue on cached embeddings."""
        self._outage_message = None
        try:
            yield
        except UserError as error:
            self._outage_message = str(error)
        except OSError as error:
            self._outage_message = format_artifact_error(error)
        if self._outage_message:
            self._retry_at = self._clock.monotonic() + OUTAGE_RETRY_SECONDS
