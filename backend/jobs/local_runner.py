"""The job runner that needs no Redis: one child process for each queue, started by the queue's first job.

It uses a pipe instead of `ProcessPoolExecutor`, whose queues hold named semaphores that leak if the server is killed.
"""

import contextlib
import multiprocessing
import pkgutil
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import structlog

from backend.jobs.runner import JOB_FUNCTION, QUEUE_NAMES, JobHandle, QueueName, WorkerStatus
from backend.jobs.worker_process import initialize_worker_process

logger = structlog.get_logger()


class LocalRunner:
    """A `JobRunner` whose workers are child processes that use `thread_count` threads each."""

    def __init__(self, thread_count: int | None) -> None:
        self._workers = {queue_name: _LocalWorker(thread_count) for queue_name in QUEUE_NAMES}

    def submit(self, queue_name: QueueName, url: str) -> JobHandle:
        """Enqueue the job at `url` on the worker of `queue_name`."""
        return self._workers[queue_name].submit(url)

    def get_worker_status(self) -> WorkerStatus:
        """Report one worker for each queue, because a job starts its worker if that is not running."""
        return WorkerStatus(dict.fromkeys(QUEUE_NAMES, 1))

    def close(self) -> None:
        """Cancel the queued jobs and kill the workers."""
        for worker in self._workers.values():
            worker.close()


@dataclass(frozen=True)
class _LocalJobHandle:
    future: Future[None]

    def is_done(self) -> bool:
        return self.future.done()

    def cancel(self) -> None:
        self.future.cancel()


class _LocalWorker:
    """A child process, and a thread that sends it one job URL at a time."""

    def __init__(self, thread_count: int | None) -> None:
        self._thread_count = thread_count
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="local-worker")
        self._process: BaseProcess | None = None
        self._connection: Connection | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def submit(self, url: str) -> JobHandle:
        return _LocalJobHandle(self._executor.submit(self._dispatch_job, url))

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
            self._kill_process()

    def _dispatch_job(self, url: str) -> None:
        """Send `url` to the process, and block until the job ends or the process dies."""
        with self._lock:
            if self._is_closed:
                return
            connection = self._ensure_process()
        try:
            connection.send(url)
            connection.recv()
        except EOFError, OSError:
            with self._lock:
                self._kill_process()

    def _ensure_process(self) -> Connection:
        """Return the connection to the process, after starting one if none is running."""
        if self._process and self._connection and self._process.is_alive():
            return self._connection
        context = multiprocessing.get_context("spawn")
        connection, child_connection = context.Pipe()
        # The parent closes its copy of `child_connection`, so that `recv` raises `EOFError` when the child dies.
        with child_connection:
            arguments = (child_connection, self._thread_count, JOB_FUNCTION)
            process = context.Process(target=_run_worker, args=arguments, daemon=True)
            process.start()
        self._process, self._connection = process, connection
        return connection

    def _kill_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process = None


def _run_worker(connection: Connection, thread_count: int | None, job_function_name: str) -> None:
    """Run each job whose URL arrives on `connection`, and reply when it ends, until the parent disconnects."""
    # Ctrl+C signals the whole process group. The parent handles it and then kills its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    initialize_worker_process(thread_count)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            url = connection.recv()
            try:
                pkgutil.resolve_name(job_function_name)(url)
            except Exception as error:
                # The message is omitted, because it may contain the text of a task.
                logger.error("job failed", error=type(error).__name__)
            connection.send(None)
