"""A job function for the runner tests. Workers import it in place of `JOB_FUNCTION`."""

import json
import os
import time
from pathlib import Path

import tqdm


def run_job(url):
    """Record the worker's state in the file `url`. The suffix .block makes the job block, and .fail makes it raise."""
    # The encoders' libraries create progress bars, which by default allocate a named semaphore.
    tqdm.tqdm(disable=True).close()
    path = Path(url)
    temporary_path = path.with_suffix(".tmp")
    state = {
        "pid": os.getpid(),
        "thread_count": os.environ["OMP_NUM_THREADS"],
        "token": os.environ.get("LABEL_STUDIO_API_KEY"),
    }
    temporary_path.write_text(json.dumps(state))
    temporary_path.rename(path)
    if path.suffix == ".fail":
        raise ValueError("task text")
    while path.suffix == ".block":
        time.sleep(1)
