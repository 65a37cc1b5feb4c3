"""Measurements of time and memory."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import Result

# A design choice: the smallest count whose median excludes one outlier.
REPEAT_COUNT = 3


def measure_seconds(operation: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start_time = clock()
    operation()
    return clock() - start_time


def measure_cpu_seconds(operation: Callable[[], object]) -> float:
    return measure_seconds(operation, time.process_time)


def create_comparison(seconds: float, peer_seconds: float) -> Result:
    return {"seconds": seconds, "peer_seconds": peer_seconds, "speedup": peer_seconds / seconds}


def compare_with_peer(operation: Callable[[], object], peer_operation: Callable[[], object]) -> Result:
    """Run both operations alternately, and compare their median CPU times."""
    timings = [(measure_cpu_seconds(operation), measure_cpu_seconds(peer_operation)) for _ in range(REPEAT_COUNT)]
    return create_comparison(*np.median(timings, axis=0))


def get_peak_memory_mb(process_id: int) -> float:
    """Return the peak resident memory of a Linux process."""
    status_lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status_lines if line.startswith("VmHWM")) / 1000
