"""Helpers for the tests that start subprocesses."""

from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).parents[2]


def is_process_running(pid):
    """Return whether process `pid` exists. A zombie does not count, because init may never reap it in a container."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
