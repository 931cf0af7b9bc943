"""Blobs as NumPy arrays. The library has layouts of its own, so the arrays are copies."""

import math
import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from . import _core

Array = NDArray[np.float32]
Shape = tuple[int, ...]


def to_array(blob: _core.Blob) -> Array:
    return np.asarray(memoryview(blob))


class Mirror:
    """An array that is filled when it is first wanted, and refilled in place, as pycaffe's are."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.array: Array | None = None
        # If set, get() calls it first, to fetch the values and pass them to put().
        self.pending: Callable[[], None] | None = None

    def get(self) -> Array:
        if self.pending is not None:
            self.pending()
            self.pending = None
        if self.array is None:
            self.array = np.zeros(self.shape, np.float32)
        return self.array

    def refill_if_held(self) -> None:
        """Refills now if the program holds the array or a view, which it reads without get()."""
        # Two references are ours: the attribute and the call's argument.
        if self.array is not None and sys.getrefcount(self.array) > 2:
            self.get()

    def put(self, values: Array) -> None:
        self.pending = None
        if self.array is not None and self.array.shape == values.shape:
            self.array[...] = values
        else:
            self.array, self.shape = values, values.shape

    def resize(self, shape: Shape) -> None:
        if shape == self.shape:
            return
        keeps = self.array is not None and self.array.size == math.prod(shape)
        self.array = self.get().reshape(shape) if keeps else None
        self.shape, self.pending = shape, None


class Blob:
    """Values and their gradients. Write into them, as in `blob.data[...] = 0`."""

    def __init__(self, shape: Shape, is_input: bool = False) -> None:
        self._data = Mirror(shape)
        self._diff = Mirror(shape)
        self._is_input = is_input

    @property
    def data(self) -> Array:
        return self._data.get()

    @data.setter
    def data(self, values: Array) -> None:  # So that `blob.data *= 2` works.
        self._data.get()[...] = values

    @property
    def diff(self) -> Array:
        return self._diff.get()

    @diff.setter
    def diff(self, values: Array) -> None:
        self._diff.get()[...] = values

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._extent(0)

    @property
    def channels(self) -> int:
        return self._extent(1)

    @property
    def height(self) -> int:
        return self._extent(2)

    @property
    def width(self) -> int:
        return self._extent(3)

    def reshape(self, *shape: int) -> None:
        """Gives an input another shape. The other blobs follow with the net's next run."""
        if not self._is_input and shape != self.shape:
            raise _core.Error(
                "error: only the top of an Input layer can be reshaped\n"
                "  fix: change the net's file instead"
            )
        self._resize(tuple(int(extent) for extent in shape))

    def _resize(self, shape: Shape) -> None:
        self._data.resize(shape)
        self._diff.resize(shape)

    def _extent(self, axis: int) -> int:
        return self.shape[axis] if axis < len(self.shape) else 1
