"""Port allocation and polling. This module imports only the standard library, so any test tier can use it."""

import contextlib
import itertools
import os
import socket
import time

# Only prevents a failing test from hanging. No test depends on the value.
WAIT_TIMEOUT_SECONDS = 400
POLL_INTERVAL_SECONDS = 0.1
# A port stays unbound while its process starts, so each pytest process has a separate range of 200 ports,
# below Linux's ephemeral range.
_CANDIDATE_PORTS = itertools.count(12_000 + os.getpid() % 100 * 200)


def find_free_port():
    """Return an unbound loopback port that this process has not returned before."""
    while True:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port := next(_CANDIDATE_PORTS))):
            return port


def wait_until(condition, describe_failure=lambda: ""):
    """Poll `condition` and return its first truthy value. On timeout, fail with the result of `describe_failure`."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, describe_failure()
        time.sleep(POLL_INTERVAL_SECONDS)
    return value
