"""The entry point of the `labelloop` program."""

import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from backend.cli import (
    demo_command,
    deployment_commands,
    finalization_commands,
    project_commands,
    server_commands,
    simulate_command,
)
from backend.domain.errors import UserError

COMMANDS: dict[str, Callable[..., None]] = {
    "serve": server_commands.run_server,
    "worker": server_commands.run_worker,
    "doctor": deployment_commands.run_diagnostics,
    "fetch": deployment_commands.fetch_encoders,
    "demo": demo_command.run_demo,
    "status": project_commands.show_status,
    "pause": project_commands.pause_project,
    "resume": project_commands.resume_project,
    "detach": project_commands.detach_project,
    "train": project_commands.request_fine_tuning,
    "checks": project_commands.request_holdout_samples,
    "map-class": project_commands.map_orphaned_value,
    "versions": project_commands.list_versions,
    "pin": project_commands.pin_version,
    "unpin": project_commands.unpin_version,
    "accept": finalization_commands.accept_predictions,
    "export": finalization_commands.export_project,
    "predict": finalization_commands.predict_files,
    "simulate": simulate_command.simulate,
}
# SIGTERM is the normal end of these commands. It interrupts any other.
LONG_RUNNING_COMMANDS = ("serve", "worker", "demo")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command_name, command in COMMANDS.items():
    app.command(command_name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("labelloop"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Order a Label Studio project's queue, and pre-fill its answers, learning from every label."""


def main() -> None:
    is_long_running = len(sys.argv) > 1 and sys.argv[1] in LONG_RUNNING_COMMANDS
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if is_long_running else 128 + signal.SIGTERM))
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        # Such as a full disk. One without an error number comes from a library, and needs its traceback.
        if not error.errno:
            raise
        sys.exit(f"Error: {error}. Check the free space and the permissions.")
