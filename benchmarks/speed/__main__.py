"""The figures of docs/speed.md. Each operation and its peer are timed in one run, with the same number of threads.

`speedup` is the peer's time divided by labelloop's. Where there is a lower bound and no peer, a `ratio` is labelloop's
time divided by that bound.
"""

from pathlib import Path

from benchmarks.harness import Cases, run_benchmark
from benchmarks.speed import accuracy, embedding, scaling, selection, serving, training


def create_cases(data_directory: Path) -> Cases:
    modules = (selection, embedding, training, scaling, serving, accuracy)
    return {f"speed.{name}.0": case for module in modules for name, case in module.create_cases(data_directory).items()}


if __name__ == "__main__":
    run_benchmark(__doc__, create_cases)
