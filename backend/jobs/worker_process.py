"""The set-up of a worker process, shared by local workers and RQ workers."""

import multiprocessing
import os
import threading

import tqdm

from backend.domain.logging_config import configure_logging

THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
SECRET_VARIABLES = ("LABEL_STUDIO_API_KEY", "LABELLOOP_PASSWORD")
# The default increment of nice(1). Label Studio often shares the machine, and its requests must take priority.
NICENESS_INCREMENT = 10


def initialize_worker_process(thread_count: int | None) -> None:
    """Configure the current child process as a worker. Call it before torch is imported.

    `thread_count` limits the numerical libraries. It defaults to half of the available cores.
    """
    default_thread_count = max(1, (os.process_cpu_count() or 1) // 2)
    for name in THREAD_COUNT_VARIABLES:
        os.environ[name] = str(thread_count or default_thread_count)
    for name in SECRET_VARIABLES:
        os.environ.pop(name, None)
    os.nice(NICENESS_INCREMENT)
    configure_logging()
    # The first progress bar, even a disabled one, otherwise creates a `multiprocessing.RLock`. That is a named
    # semaphore (joblib prefixes the name with "loky"), which leaks when the process is killed.
    tqdm.tqdm.set_lock(threading.RLock())
    exit_with_parent()


def exit_with_parent() -> None:
    """Make the current child process exit when its parent does, even if the parent is killed."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
