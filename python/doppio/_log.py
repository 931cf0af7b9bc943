"""The log, and a stopwatch."""

import os
import time

_level: int | None = None
_least_level = 0


def apply_level() -> None:
    from . import _core  # A layer's interpreter may lack the library, and still use the Timer.

    written = os.environ.get("GLOG_minloglevel", "")  # noqa: SIM112
    level = _level if _level is not None else int(written) if written.isdecimal() else 0
    _core.set_log_level(max(level, _least_level))


def leave_progress_to_rank_0() -> None:
    global _least_level
    _least_level = 1
    apply_level()


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Logs from `level` on: 0 is progress, 1 warnings and 2 errors. The log is always on stderr."""
    global _level
    _level = level
    apply_level()


def log(text: str) -> None:
    """Adds a line to the log, at the level of progress."""
    from . import _core

    apply_level()
    _core.log(text)


class Timer:
    """Measures the time from `start` to `stop`."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = time.perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        """The last interval in milliseconds. Reading it stops the timer."""
        self.stop()
        return 1000 * self._seconds
