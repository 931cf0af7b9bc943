"""Doppio with pycaffe's interface. The package `caffe` has the same names.

Each name loads its module on first use. So importing is quick, a net needs nothing but NumPy, and
what is pure Python works in an interpreter for which `_core` was not built.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._blob import Blob as Blob
    from ._core import Error as Error
    from ._net import TEST as TEST
    from ._net import TRAIN as TRAIN
    from ._net import Net as Net
    from ._session import rank as rank
    from ._session import ranks as ranks
    from ._session import set_device as set_device
    from ._session import set_mode_cpu as set_mode_cpu
    from ._session import set_mode_gpu as set_mode_gpu
    from ._session import set_precision as set_precision
    from ._session import set_reduce as set_reduce
    from ._session import set_threads as set_threads
    from ._session import set_timeout as set_timeout
    from ._solver import AdaDeltaSolver as AdaDeltaSolver
    from ._solver import AdaGradSolver as AdaGradSolver
    from ._solver import AdamSolver as AdamSolver
    from ._solver import NesterovSolver as NesterovSolver
    from ._solver import RMSPropSolver as RMSPropSolver
    from ._solver import SGDSolver as SGDSolver
    from ._solver import Solver as Solver
    from ._solver import get_solver as get_solver
    from .classifier import Classifier as Classifier
    from .detector import Detector as Detector
    from .net_spec import NetSpec as NetSpec
    from .net_spec import layers as layers
    from .net_spec import params as params
    from .net_spec import to_proto as to_proto

    __version__: str

_NAMES_BY_MODULE = {
    "_blob": ["Blob"],
    "_core": ["Error"],
    "_net": ["TEST", "TRAIN", "Net"],
    "_session": [
        "rank",
        "ranks",
        "set_device",
        "set_mode_cpu",
        "set_mode_gpu",
        "set_precision",
        "set_reduce",
        "set_threads",
        "set_timeout",
    ],
    "_solver": [
        "AdaDeltaSolver",
        "AdaGradSolver",
        "AdamSolver",
        "NesterovSolver",
        "RMSPropSolver",
        "SGDSolver",
        "Solver",
        "get_solver",
    ],
    "_version": ["__version__"],  # The build writes this module.
    "classifier": ["Classifier"],
    "detector": ["Detector"],
    "net_spec": ["NetSpec", "layers", "params", "to_proto"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = ["classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto"]

if not TYPE_CHECKING:  # A type checker goes by the imports above, and so finds misspelt names.
    __all__ = [name for name in _MODULE_OF if not name.startswith("_")]

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f".{name}", __name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULE_OF, *_SUBMODULES})
