"""The job runner that uses RQ, and the Redis keys that it shares with the workers."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

import redis
import rq
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.job import JobStatus
from rq.serializers import JSONSerializer

from backend.domain.errors import UserError
from backend.jobs.runner import JOB_FUNCTION, QUEUE_NAMES, JobHandle, QueueName, WorkerStatus

# Part of the queue names and heartbeat keys, so that a worker of another version neither takes jobs nor counts as
# alive. Increment it when the job messages, the payload files or `JOB_FUNCTION` change incompatibly.
PROTOCOL_VERSION = 2

# The durations below are design choices. A worker counts as dead after four missed heartbeats.
HEARTBEAT_INTERVAL_SECONDS = 3
HEARTBEAT_TIMEOUT_SECONDS = 4 * HEARTBEAT_INTERVAL_SECONDS
JOB_TIMEOUT_SECONDS = 6 * 3600
FINISHED_JOB_TTL_SECONDS = 60
FAILED_JOB_TTL_SECONDS = 3600
CONNECT_TIMEOUT_SECONDS = 2
SOCKET_TIMEOUT_SECONDS = 5


def connect_to_redis(redis_url: str) -> redis.Redis:
    """Return a client for `redis_url` whose commands time out."""
    return redis.Redis.from_url(
        redis_url, socket_timeout=SOCKET_TIMEOUT_SECONDS, socket_connect_timeout=CONNECT_TIMEOUT_SECONDS
    )


def get_queue(connection: redis.Redis, queue_name: QueueName) -> rq.Queue:
    """Return the RQ queue for `queue_name`. Its jobs are serialized as JSON, never pickled."""
    return rq.Queue(f"labelloop-v{PROTOCOL_VERSION}-{queue_name}", connection=connection, serializer=JSONSerializer)


def get_heartbeat_key(queue_name: QueueName) -> str:
    """Return the key of the sorted set that maps each worker of `queue_name` to the time of its last heartbeat.

    The times come from the Redis server's clock, so the clocks of the other machines need not agree.
    """
    return f"labelloop:v{PROTOCOL_VERSION}:workers:{queue_name}"


def _get_live_worker_names(connection: redis.Redis, queue_name: QueueName) -> set[str]:
    now, _ = connection.time()
    names = connection.zrangebyscore(get_heartbeat_key(queue_name), now - HEARTBEAT_TIMEOUT_SECONDS, "+inf")
    return {name.decode() for name in cast(list[bytes], names)}


@contextlib.contextmanager
def _convert_redis_errors() -> Iterator[None]:
    """Raise `UserError` for a Redis error or an invalid URL. The original message may contain the password."""
    try:
        yield
    except (redis.RedisError, ValueError) as error:
        raise UserError(
            f"Cannot use Redis ({type(error).__name__}). Check that it is running, and that REDIS_URL has "
            "the form redis://[:PASSWORD@]HOST:PORT."
        ) from None


@dataclass
class _RqJobHandle:
    job: rq.job.Job
    queue_name: QueueName
    last_active_time: float = field(default_factory=time.monotonic)
    """When the job was last observed in its queue or on a live worker."""

    def is_done(self) -> bool:
        with _convert_redis_errors():
            try:
                self.job.refresh()
            except NoSuchJobError:
                return True
            if self.job.get_status(refresh=False) not in (JobStatus.QUEUED, JobStatus.STARTED):
                return True
            has_live_worker = self.job.worker_name in _get_live_worker_names(self.job.connection, self.queue_name)
            if has_live_worker or self.job.get_position() is not None:
                self.last_active_time = time.monotonic()
        # A job that was just dequeued has no worker name yet, so it counts as lost only after a grace period.
        return time.monotonic() - self.last_active_time > HEARTBEAT_INTERVAL_SECONDS

    def cancel(self) -> None:
        with contextlib.suppress(redis.RedisError, InvalidJobOperation, NoSuchJobError):
            if self.job.is_queued:
                self.job.delete()


class RqRunner:
    """A `JobRunner` whose jobs are run by `labelloop worker` processes that connect to `redis_url`."""

    def __init__(self, redis_url: str) -> None:
        with _convert_redis_errors():
            self._connection = connect_to_redis(redis_url)
        self._queues = {queue_name: get_queue(self._connection, queue_name) for queue_name in QUEUE_NAMES}

    def submit(self, queue_name: QueueName, url: str) -> JobHandle:
        """Enqueue the job at `url`. Raise `UserError` if Redis is unreachable."""
        with _convert_redis_errors():
            job = self._queues[queue_name].enqueue(
                JOB_FUNCTION,
                url,
                job_timeout=JOB_TIMEOUT_SECONDS,
                result_ttl=FINISHED_JOB_TTL_SECONDS,
                failure_ttl=FAILED_JOB_TTL_SECONDS,
            )
        return _RqJobHandle(job, queue_name)

    def ping(self) -> None:
        """Raise `UserError` if Redis is unreachable."""
        with _convert_redis_errors():
            self._connection.ping()

    def get_worker_status(self) -> WorkerStatus:
        """Count the workers with a recent heartbeat. A Redis error is reported in the status, not raised."""
        try:
            with _convert_redis_errors():
                counts = {name: len(_get_live_worker_names(self._connection, name)) for name in QUEUE_NAMES}
        except UserError as error:
            return WorkerStatus(dict.fromkeys(QUEUE_NAMES, 0), str(error))
        queues_without_worker = [name for name in QUEUE_NAMES if not counts[name]]
        if not queues_without_worker:
            return WorkerStatus(counts)
        return WorkerStatus(
            counts,
            f"No worker is taking {' or '.join(queues_without_worker)} jobs. Start `labelloop worker`. "
            "It must be the same labelloop version as the server.",
        )

    def close(self) -> None:
        """Close the connection to Redis."""
        self._connection.close()
