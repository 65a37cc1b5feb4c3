"""The implementation of `labelloop worker`: a supervisor with one RQ worker process for each queue."""

import contextlib
import multiprocessing
import multiprocessing.connection
import pkgutil
import threading
import time
from collections.abc import Collection, Sequence
from multiprocessing.process import BaseProcess

import redis
import rq
import structlog
from rq.serializers import JSONSerializer

from backend.jobs.rq_runner import (
    HEARTBEAT_INTERVAL_SECONDS,
    HEARTBEAT_TIMEOUT_SECONDS,
    RqRunner,
    connect_to_redis,
    get_heartbeat_key,
    get_queue,
)
from backend.jobs.runner import JOB_FUNCTION, QueueName
from backend.jobs.worker_process import initialize_worker_process

logger = structlog.get_logger()

# Design choices: the delay before a dead worker is restarted, and the wait for a worker after each SIGTERM.
RESTART_DELAY_SECONDS = 2
TERMINATION_TIMEOUT_SECONDS = 2
# RQ derives its dequeue and socket timeouts from this, so it bounds the time to detect a broken connection.
# The value is a design choice; RQ's default is 420.
WORKER_TTL_SECONDS = 45
# RQ finishes the current job after the first SIGTERM, and aborts it after the second.
TERMINATION_SIGNAL_COUNT = 2


def supervise_workers(redis_url: str, queue_names: Sequence[QueueName], thread_count: int | None) -> None:
    """Run one worker process for each of `queue_names`, and restart any that exits, until interrupted.

    Raise `UserError` if Redis is unreachable at start-up.
    """
    with contextlib.closing(RqRunner(redis_url)) as runner:
        runner.ping()
    context = multiprocessing.get_context("spawn")
    processes: dict[QueueName, BaseProcess] = {}
    try:
        while True:
            for queue_name in queue_names:
                if queue_name not in processes or not processes[queue_name].is_alive():
                    process = context.Process(
                        target=_run_worker, args=(redis_url, queue_name, thread_count, JOB_FUNCTION)
                    )
                    process.start()
                    processes[queue_name] = process
                    logger.info("worker started", queue=queue_name, pid=process.pid)
            multiprocessing.connection.wait([process.sentinel for process in processes.values()])
            time.sleep(RESTART_DELAY_SECONDS)
    finally:
        _terminate_workers(processes.values())


def _terminate_workers(processes: Collection[BaseProcess]) -> None:
    for _ in range(TERMINATION_SIGNAL_COUNT):
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(TERMINATION_TIMEOUT_SECONDS)


def _run_worker(redis_url: str, queue_name: QueueName, thread_count: int | None, job_function_name: str) -> None:
    """Run the jobs of `queue_name` in the current process, without forking, so that encoders stay loaded."""
    initialize_worker_process(thread_count)
    # This connection has no socket timeout of ours, because RQ blocks on it while the queue is empty.
    connection = redis.Redis.from_url(redis_url)
    worker = rq.SimpleWorker(
        [get_queue(connection, queue_name)],
        connection=connection,
        serializer=JSONSerializer,
        worker_ttl=WORKER_TTL_SECONDS,
    )
    worker.max_connection_wait_time = HEARTBEAT_INTERVAL_SECONDS
    heartbeat_arguments = (connect_to_redis(redis_url), queue_name, worker.name)
    threading.Thread(target=_send_heartbeats, args=heartbeat_arguments, daemon=True).start()
    # Import the job function now, so that the first job does not wait for the import.
    pkgutil.resolve_name(job_function_name)
    worker.work(logging_level="WARNING")


def _send_heartbeats(connection: redis.Redis, queue_name: QueueName, worker_name: str) -> None:
    """Record periodically that `worker_name` is alive, and remove the expired entries of other workers.

    RQ's own heartbeat stops during a job, and its worker registry is not restored after Redis is flushed.
    """
    heartbeat_key = get_heartbeat_key(queue_name)
    while True:
        with contextlib.suppress(redis.RedisError):
            now, _ = connection.time()
            connection.zadd(heartbeat_key, {worker_name: now})
            connection.zremrangebyscore(heartbeat_key, 0, now - HEARTBEAT_TIMEOUT_SECONDS)
        time.sleep(HEARTBEAT_INTERVAL_SECONDS)
