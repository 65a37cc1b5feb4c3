"""The `simulate` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from backend.cli.common_options import (
    CACHE_DIRECTORY,
    AsJson,
    LabelColumn,
    TextColumns,
    create_option,
    with_learning_options,
)
from backend.domain.errors import UserError
from backend.domain.options import HardPoolName, MetricName, Options

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@with_learning_options
def simulate(
    *,
    pool_path: Annotated[
        Path,
        typer.Argument(metavar="POOL", help="Labelled texts or images: a file, or a directory of class directories."),
    ],
    test_path: Annotated[Path | None, create_option("test", "The test set. Default: a fifth of the pool.")] = None,
    # The defaults of --budget, --step and --seeds are the protocol of Schröder and Heyer (arXiv 2406.09206).
    budget: Annotated[int, create_option("budget", "The number of labels.", min=1)] = 130,
    step_size: Annotated[int, create_option("step", "The number of labels between two rankings.", min=1)] = 10,
    seed_count: Annotated[int, create_option("seeds", "The number of runs to average.", min=1)] = 5,
    noise_rate: Annotated[float, create_option("noise", "The fraction of incorrect answers.", min=0, max=1)] = 0,
    metric: Annotated[
        MetricName, create_option("metric", "The score for the area, the plot and the labels saved.")
    ] = "accuracy",
    hard_pool: Annotated[
        HardPoolName | None, create_option("hard-pool", "Make an image pool imbalanced or ambiguous.")
    ] = None,
    text_columns: TextColumns = None,
    label_column: LabelColumn = None,
    plot_path: Annotated[
        Path | None, create_option("plot", "Plot the learning curves to this PNG, SVG or PDF file.")
    ] = None,
    as_json: AsJson = False,
    cache_directory: Annotated[
        Path, create_option("cache-dir", "The directory in which embeddings are cached between runs.")
    ] = CACHE_DIRECTORY,
    options: Options,
) -> None:
    """Simulate labelling a labelled file in labelloop's order, and compare the result with random order."""
    if plot_path:
        _validate_plot_path(plot_path)
    # These imports are slow, and `--help` does not need them.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    from backend.services.simulation import load_dataset, run_simulation
    from backend.simulation.experiment import ExperimentSettings
    from backend.simulation.report import print_report, save_plot

    dataset = load_dataset(pool_path, test_path, text_columns or (), label_column, hard_pool)
    settings = ExperimentSettings(options, budget, step_size, seed_count, noise_rate, metric)
    error_console = Console(stderr=True, markup=False, highlight=False)
    if budget > len(dataset.pool):
        error_console.print(f"The pool has {len(dataset.pool):,} distinct items, so that is the budget.")
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=error_console) as progress:
        task_id = progress.add_task("", total=1)

        def report_activity(description: str) -> None:
            progress.update(task_id, description=description)
            if not error_console.is_terminal:
                error_console.print(f"{progress.tasks[0].percentage:3.0f}% {description}")

        result = run_simulation(dataset, settings, cache_directory, report_activity, partial(progress.advance, task_id))
        progress.update(task_id, completed=1, description="done")
    if as_json:
        print(result.model_dump_json())
    else:
        print_report(result, Console(markup=False, highlight=False))
    if plot_path:
        save_plot(result, plot_path)


def _validate_plot_path(plot_path: Path) -> None:
    if plot_path.suffix.lower() not in PLOT_SUFFIXES or not plot_path.parent.is_dir() or plot_path.is_dir():
        raise UserError(
            f"--plot must name a file in an existing directory, ending in {', '.join(PLOT_SUFFIXES)}; got {plot_path}."
        )
