"""What the nets of one solver share. A net without a solver has it to itself."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from . import _core
from ._error import raise_original, refusal
from ._handle import Handle
from ._layer_driver import Drivers
from ._weights import Weights


class Job:
    """Enter it around each call of the library that reads or changes the weights."""

    _all: "weakref.WeakSet[Job]" = weakref.WeakSet()
    _is_ending = False
    _SECONDS_TO_END = 10

    def __init__(self) -> None:
        # The library's calls release the GIL, but a job takes only one at a time.
        self.lock = threading.RLock()
        self.weights = Weights(self.lock)
        self.drivers: Drivers = {}
        self.solver: Handle[_core.Solver] | None = None
        self._is_torn = False
        Job._all.add(self)

    def __enter__(self) -> None:
        self.weights.refuse_misfits()
        self._begin()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Surrounds a call that only saves the weights, which therefore need not fit the layers."""
        self._begin()
        try:
            yield
        finally:
            self.lock.release()

    def _begin(self) -> None:
        if Job._is_ending and threading.current_thread().daemon:
            raise SystemExit
        if self._is_torn:
            raise refusal(
                "another thread was using this net when the process forked",
                "fork while no thread runs the net, or load the net in the worker",
            )
        self.lock.acquire()
        try:
            self.weights.push()
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.weights.pull()
        finally:
            self.lock.release()
        raise_original(error)

    @classmethod
    def end_all(cls) -> None:
        """Gets daemon threads out of the library, where the end of the interpreter would abort."""
        cls._is_ending = True
        for job in list(cls._all):
            if job.lock.acquire(blocking=False):
                continue
            if job.solver is not None:
                job.solver().request_stop()
            job.lock.acquire(timeout=cls._SECONDS_TO_END)

    @classmethod
    def _after_fork(cls) -> None:
        for job in cls._all:
            if job.lock.acquire(blocking=False):
                job.lock.release()
            else:  # Its owner is gone, so the lock would be waited for in vain.
                job._is_torn = True
                job.lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=Job._after_fork)
