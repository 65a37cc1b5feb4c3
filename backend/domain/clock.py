"""The time source of the orchestration code, which unit tests replace."""

import time
from typing import Protocol


class Clock(Protocol):
    """The subset of the `time` module that labelloop uses."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


SYSTEM_CLOCK: Clock = time
