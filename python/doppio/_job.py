"""What the nets of one solver share. A net without a solver has it to itself."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from ._error import raising_originals, refusal
from ._layer_driver import Drivers
from ._weights import Weights


class Job:
    _all: "weakref.WeakSet[Job]" = weakref.WeakSet()

    def __init__(self) -> None:
        # The library's calls release the GIL, but a job takes only one at a time.
        self.lock = threading.RLock()
        self.weights = Weights(self.lock)
        self.drivers: Drivers = {}
        self._is_torn = False
        Job._all.add(self)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds each call of the library that reads or changes the weights."""
        if self._is_torn:
            raise refusal(
                "another thread was using this net when the process forked",
                "fork while no thread runs the net, or load the net in the worker",
            )
        with self.lock, raising_originals():
            self.weights.push()
            try:
                yield
            finally:
                self.weights.pull()

    @classmethod
    def _after_fork(cls) -> None:
        for job in cls._all:
            if job.lock.acquire(blocking=False):
                job.lock.release()
            else:  # Its owner is gone, so the lock would be waited for in vain.
                job._is_torn = True
                job.lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=Job._after_fork)
