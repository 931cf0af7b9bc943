"""pycaffe's solvers."""

import os
import signal
import threading
from collections.abc import Callable
from functools import partial

from . import _core
from ._net import Net, Path
from ._session import Handle, session
from ._weights import Weights


def _last_update(solver: Handle[_core.Solver], layer: str) -> list[_core.Blob]:
    return solver().last_update(layer)


class Solver:
    """Trains as `caffe train` does, over all ranks. The keywords are its flags."""

    _TYPE = ""  # If empty, the solver's file gives the type.

    def __init__(
        self,
        filename: Path,
        *,
        set: str = "",
        resume: bool = False,
        report_dir: Path = "",
        global_batch: int | None = None,
        reproducible: bool = False,
    ) -> None:
        fields = f'{set}\ntype: "{self._TYPE}"' if self._TYPE else set
        path, folder = os.fspath(filename), os.fspath(report_dir)
        self._open: Callable[[str, bool], _core.Solver] = lambda snapshot, resumes: _core.Solver(
            session(), path, fields, snapshot, resumes, folder, global_batch, reproducible
        )
        self._native = Handle[_core.Solver](self._open("", resume))
        self._weights = Weights()
        self._nets = [Net.__new__(Net) for _ in self._native_nets()]
        for net, native in zip(self._nets, self._native_nets(), strict=True):
            net._set_up(native, self._weights)

    @property
    def net(self) -> Net:
        return self._nets[0]

    @property
    def test_nets(self) -> list[Net]:
        return self._nets[1:]

    @property
    def iter(self) -> int:
        """How many iterations are done."""
        return self._native().iteration()

    @property
    def loss(self) -> float:
        """The last iteration's loss, averaged over all ranks."""
        return self._native().loss()

    def step(self, iters: int) -> None:
        """Runs that many iterations, with the tests and snapshots that fall due."""
        self._train(iters)

    def solve(self, resume_file: Path | None = None) -> None:
        """Steps to max_iter. After Ctrl-C it writes a snapshot before KeyboardInterrupt."""
        if resume_file is not None:
            self.restore(resume_file)
        self._train(None)

    def snapshot(self) -> None:
        self._weights.push()
        self._native().snapshot()

    def restore(self, state_file: Path) -> None:
        """Resumes from a .solverstate."""
        self._weights.settle_diffs()
        self._native.replace(self._open(os.fspath(state_file), False))
        for net, native in zip(self._nets, self._native_nets(), strict=True):
            net._native.replace(native)
            net._note_batch()
            if net._records is not None:
                net.set_input_arrays(*net._records)
        self._weights.pull()

    def _native_nets(self) -> list[_core.Net]:
        solver = self._native()
        return [solver.train_net(), *map(solver.test_net, range(solver.test_net_count()))]

    def _train(self, iterations: int | None) -> None:
        for net in self._nets:
            net._push()
        catches_interrupts = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        before, is_whole = self.iter, False
        try:
            is_whole = not self._native().train(iterations, catches_interrupts)
        finally:
            self._weights.pull()
            for net in self._nets:
                net._note_batch()
            if self.iter > before:
                read = partial(_last_update, self._native) if is_whole else None
                self._weights.defer_diffs(self.net.params, read)
        for net in self._nets:
            for blob in net.blobs.values():
                blob._data.refill_if_held()
        for blobs in self.net.params.values():
            for blob in blobs:
                blob._diff.refill_if_held()
        if not is_whole:
            raise KeyboardInterrupt


class SGDSolver(Solver):
    _TYPE = "SGD"


class NesterovSolver(Solver):
    _TYPE = "Nesterov"


class AdaGradSolver(Solver):
    _TYPE = "AdaGrad"


class RMSPropSolver(Solver):
    _TYPE = "RMSProp"


class AdaDeltaSolver(Solver):
    _TYPE = "AdaDelta"


class AdamSolver(Solver):
    _TYPE = "Adam"


get_solver = Solver
