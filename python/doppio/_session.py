"""The process's one session, which begins when it is first needed."""

import atexit
import os
import weakref
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from . import _core

Native = TypeVar("Native")


class Handle(Generic[Native]):
    """Holds a library object. All are released at exit, as MPI must end before the process."""

    _all: "weakref.WeakSet[Handle[object]]" = weakref.WeakSet()

    def __init__(self, native: Native) -> None:
        self._native: Native | None = native
        Handle._all.add(self)  # type: ignore[arg-type]

    def __call__(self) -> Native:
        if self._native is None:
            raise _core.Error("error: the interpreter is ending\n  fix: do this earlier")
        return self._native

    def replace(self, native: Native) -> None:
        self._native = native

    @classmethod
    def close_all(cls) -> None:
        for handle in list(cls._all):
            handle._native = None


atexit.register(Handle.close_all)


@dataclass(frozen=True)
class _Settings:
    on_gpu: bool = False
    gpu: str = ""
    threads: int = 0
    precision: str = "fp32"
    reduce: str = "auto"
    timeout: int | None = None


_settings = _Settings()
_session: Handle[_core.Session] | None = None


def _change(settings: _Settings) -> None:
    global _settings, _session
    if settings != _settings and _session is not None:
        if _session().ranks() > 1:
            raise _core.Error(
                "error: the ranks have met already, with other settings\n"
                "  fix: choose these first, before rank(), a net or a solver"
            )
        _session = None  # Existing nets keep their own session.
    _settings = settings


def session() -> _core.Session:
    global _session
    if _session is None:
        quiet = os.environ.get("GLOG_minloglevel", "0") != "0"  # noqa: SIM112
        gpu = (_settings.gpu or "all") if _settings.on_gpu else ""
        rest = (_settings.precision, _settings.reduce, _settings.timeout)
        _session = Handle(_core.Session(gpu, _settings.threads, quiet, *rest))
    return _session()


def set_mode_cpu() -> None:
    """Later nets and solvers run on the CPU, as they do by default."""
    _change(replace(_settings, on_gpu=False))


def set_mode_gpu() -> None:
    """Later nets and solvers run on a GPU: by default, each rank of a host on the next."""
    _change(replace(_settings, on_gpu=True))


def set_device(device: int | str) -> None:
    """Chooses the GPU, or one GPU for each rank of a host, as in "0,1"."""
    _change(replace(_settings, gpu=str(device)))


def set_threads(threads: int) -> None:
    """Sets the threads of this rank. 0 means OMP_NUM_THREADS, or else its share of the cores."""
    _change(replace(_settings, threads=threads))


def set_precision(precision: str) -> None:
    """Sets the precision, "fp32" or "bf16", as --precision does."""
    _change(replace(_settings, precision=precision))


def set_reduce(method: str) -> None:
    """Sets how the ranks add their gradients, as --reduce does."""
    _change(replace(_settings, reduce=method))


def set_timeout(seconds: int) -> None:
    """Sets how long a rank may be silent or stuck before the job ends, as --timeout does."""
    _change(replace(_settings, timeout=seconds))


def rank() -> int:
    """Returns this process's rank in its job, counted from 0."""
    return session().rank()


def ranks() -> int:
    """How many processes the job has."""
    return session().ranks()
