"""The command line of a benchmark. Each case saves its result, so a run can be resumed or shared by processes."""

import argparse
import contextlib
import fnmatch
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

RESULTS_DIRECTORY = Path(__file__).with_name("results")
MAX_PRINTED_LENGTH = 200

type Result = dict[str, Any]
"""The measurements of a case, by name."""

type Cases = dict[str, Callable[[], Result]]
"""The cases of a benchmark, by name. A name ends in its seed, and the table has one row for all seeds of a case."""


def load_result(case_name: str) -> Result:
    return json.loads(_get_result_path(case_name).read_text())


def run_benchmark(description: str | None, create_cases: Callable[[Path], Cases]) -> None:
    """Run the cases that the command line selects, and print their results. `create_cases` gets the data directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a directory with a subdirectory for each data set")
    parser.add_argument("patterns", nargs="*", default=["*"], help="run only the cases whose names match")
    parser.add_argument("--table", action="store_true", help="run nothing, and print the saved results")
    parser.add_argument("--again", action="store_true", help="also run the cases that have a saved result")
    arguments = parser.parse_intermixed_args()
    cases = create_cases(arguments.data)
    selected_names = [name for pattern in arguments.patterns for name in fnmatch.filter(cases, pattern)]
    if not arguments.table:
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        for name in selected_names:
            # A case that another process has locked is skipped.
            with contextlib.suppress(Timeout), FileLock(RESULTS_DIRECTORY / "locks" / name, blocking=False):
                if arguments.again or not _get_result_path(name).exists():
                    _run_case(name, cases[name])
    _print_table(dict.fromkeys(selected_names))


def _get_result_path(case_name: str) -> Path:
    return RESULTS_DIRECTORY / f"{case_name}.json"


def _run_case(name: str, measure: Callable[[], Result]) -> None:
    start_time = time.process_time()
    result = measure() | {"cpu_seconds": round(time.process_time() - start_time)}
    result_json = json.dumps(result, default=float)
    _get_result_path(name).write_text(result_json)
    print(name, result_json[:MAX_PRINTED_LENGTH], flush=True)


def _print_table(case_names: Iterable[str]) -> None:
    results_by_row: dict[str, list[Result]] = defaultdict(list)
    for name in case_names:
        if _get_result_path(name).exists():
            results_by_row[name.rpartition(".")[0]].append(load_result(name))
    for row_name, results in results_by_row.items():
        measurement_names = [name for name, value in results[0].items() if np.isscalar(value) and name != "label_count"]
        cells = [f"{name} {_format_mean([result[name] for result in results])}" for name in measurement_names]
        if len(results) > 1:
            cells.insert(0, f"{len(results)} seeds")
        print(f"{row_name:<40}{'  '.join(cells)}")


def _format_mean(values: Sequence[float]) -> str:
    """Return the mean of `values`, with their standard deviation if there are several."""
    mean = f"{np.mean(values):.4g}"
    return f"{mean} ± {np.std(values):.2g}" if len(values) > 1 else mean
