"""The `demo` command."""

from pathlib import Path
from typing import Annotated

from backend.cli.common_options import (
    CACHE_DIRECTORY,
    DATA_DIRECTORY,
    LabelColumn,
    TextColumn,
    create_option,
    with_learning_options,
)
from backend.domain.options import Options

DEFAULT_DEMO_DIRECTORY = DATA_DIRECTORY / "demo"
DEFAULT_ENVIRONMENT_DIRECTORY = CACHE_DIRECTORY / "label-studio"


@with_learning_options
def run_demo(
    *,
    uses_digits: Annotated[
        bool, create_option("images", "Label scikit-learn's digits in place of support messages.")
    ] = False,
    file: Annotated[Path | None, create_option("file", "Label your own texts or images.")] = None,
    class_names: Annotated[
        list[str] | None, create_option("class", "A class for your file. Repeat for more. Default: its labels.")
    ] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    port: Annotated[int, create_option("studio-port", "The port of the demo's Label Studio.", min=1, max=65535)] = 8080,
    directory: Annotated[
        Path, create_option("demo-dir", "Where the demo keeps its projects and labels.")
    ] = DEFAULT_DEMO_DIRECTORY,
    environment_directory: Annotated[
        Path, create_option("studio-env", "Where Label Studio is installed.")
    ] = DEFAULT_ENVIRONMENT_DIRECTORY,
    options: Options,
) -> None:
    """Start a Label Studio of its own with a sample project, and labelloop beside it."""
    from backend.demo import datasets, launcher

    if file:
        dataset = datasets.load_file_dataset(file, text_column, label_column, class_names or [])
    else:
        dataset = datasets.load_digit_dataset() if uses_digits else datasets.load_message_dataset()
    options.validate_modality(dataset.modality)
    launcher.run_demo(
        dataset, directory.expanduser().resolve(), environment_directory.expanduser().resolve(), port, options
    )
