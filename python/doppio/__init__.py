"""Doppio with pycaffe's interface: `import doppio as caffe`."""

from ._blob import Blob
from ._core import Error
from ._net import TEST, TRAIN, Net
from ._session import (
    rank,
    ranks,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_precision,
    set_reduce,
    set_threads,
    set_timeout,
)
from ._solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "Error",
    "NesterovSolver",
    "Net",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "get_solver",
    "rank",
    "ranks",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_precision",
    "set_reduce",
    "set_threads",
    "set_timeout",
]
