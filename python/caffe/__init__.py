"""pycaffe's name for Doppio. All that is here is the very same object in the package `doppio`."""

from importlib import import_module
from typing import TYPE_CHECKING

import doppio

# The version of pycaffe whose interface this is. `doppio.__version__` is Doppio's own.
__version__ = "1.0.0"

if TYPE_CHECKING:
    from doppio import *  # noqa: F403
else:
    # `from caffe import *` also brings the submodules that pycaffe loads with itself.
    _SUBMODULES = ["classifier", "detector", "io", "net_spec", "proto", "pycaffe"]
    __all__ = [*doppio.__all__, *_SUBMODULES]

    def __getattr__(name: str) -> object:
        if name == "RawBlobVec":  # The type of a layer's bottoms and tops, which layers import.
            return doppio.BlobVec
        if name in ("_caffe", "pycaffe"):
            return import_module(f".{name}", __name__)
        return getattr(doppio, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *dir(doppio), "_caffe", "pycaffe"})
