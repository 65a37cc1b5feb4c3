"""The interface through which the server submits jobs, implemented by `LocalRunner` and `RqRunner`."""

from dataclasses import dataclass
from typing import Literal, Protocol

# Each queue has its own worker, so an embedding job never waits for a fine-tuning job.
# This is not a `type` statement, because Typer needs the `Literal` itself.
QueueName = Literal["embed", "train"]
QUEUE_NAMES: tuple[QueueName, ...] = ("embed", "train")

# The function that a worker calls with the job URL. It is referenced by name, because the server must not import torch.
JOB_FUNCTION = "backend.worker.handlers.run_job"


class JobHandle(Protocol):
    """A reference to a submitted job."""

    def is_done(self) -> bool:
        """Return whether the job has succeeded, failed, been cancelled or lost its worker."""

    def cancel(self) -> None:
        """Remove the job from its queue. A job that has started is not affected."""


@dataclass(frozen=True)
class WorkerStatus:
    """The availability of workers."""

    counts: dict[QueueName, int]
    """The number of live workers of each queue."""
    error: str | None = None
    """The reason why jobs are not being run, and the remedy."""


class JobRunner(Protocol):
    """Runs jobs in other processes."""

    def submit(self, queue_name: QueueName, url: str) -> JobHandle:
        """Enqueue a call of `JOB_FUNCTION` with the job URL `url`."""

    def get_worker_status(self) -> WorkerStatus:
        """Return the number of live workers of each queue."""

    def close(self) -> None:
        """Release the runner's processes and connections."""
