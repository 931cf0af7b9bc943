"""Blobs, and the memory behind their arrays."""

import math
import weakref
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float32]
Shape = tuple[int, ...]


class Values(Protocol):
    """The data or the diff of a blob."""

    @property
    def shape(self) -> Shape: ...
    def array(self) -> Array: ...
    def resize(self, shape: Shape) -> None: ...


class Memory:
    """Values that keep their place while a script holds any view of them, as in Caffe."""

    def __init__(self, shape: Shape = (), storage: Array | None = None) -> None:
        self.shape = shape
        self._storage = np.zeros(math.prod(shape), np.float32) if storage is None else storage
        self._lent: weakref.ref[Array] | None = None

    @property
    def is_held(self) -> bool:
        return self._lent is not None and self._lent() is not None

    def array(self) -> Array:
        """Returns a view for the script."""
        lent = None if self._lent is None else self._lent()
        if lent is None:
            # The memoryview ends NumPy's search for a view's base, so all views keep `lent` alive.
            lent = np.asarray(self._storage.data)
            self._lent = weakref.ref(lent)
        return lent[: math.prod(self.shape)].reshape(self.shape)

    def values(self) -> Array:
        """Returns a view that does not count as held."""
        return self._storage[: math.prod(self.shape)].reshape(self.shape)

    def resize(self, shape: Shape) -> None:
        """Keeps the values unless the blob outgrows them. Old views then stay as they are."""
        if math.prod(shape) > self._storage.size:
            self._storage, self._lent = np.zeros(math.prod(shape), np.float32), None
        self.shape = shape

    def put(self, values: Array) -> None:
        self.resize(values.shape)
        self.values()[...] = values


class Blob:
    """Values and their gradients. Write into them, as in `blob.data[...] = 0`."""

    def __init__(self, data: Values, diff: Values) -> None:
        self._data = data
        self._diff = diff

    @property
    def data(self) -> Array:
        return self._data.array()

    @data.setter
    def data(self, values: ArrayLike) -> None:  # So that `blob.data *= 2` works.
        self._data.array()[...] = values

    @property
    def diff(self) -> Array:
        return self._diff.array()

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self._diff.array()[...] = values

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
        """Gives the blob another shape. The other blobs follow with the net's next run."""
        extents = tuple(int(extent) for extent in shape)
        if extents != shape or any(extent < 0 for extent in extents):
            raise ValueError(f"a blob cannot have the shape {shape}")
        self._data.resize(extents)
        self._diff.resize(extents)

    def _extent(self, axis: int) -> int:
        shape = self.shape
        return shape[axis] if axis < len(shape) else 1


class BlobVec(list[Blob]):
    def add_blob(self, *shape: int) -> None:
        """Appends a blob of zeros. A Python layer declares its parameters so, in `setup`."""
        self.append(Blob(Memory(), Memory()))
        self[-1].reshape(*shape)

    def __setitem__(self, index: Any, blobs: Any) -> None:
        """Copies the shape and the data, as for `net.params["a"][0] = other.params["b"][0]`."""
        is_slice = isinstance(index, slice)
        given = list(blobs) if is_slice else [blobs]
        if not all(isinstance(blob, Blob) for blob in given):
            raise TypeError("only a blob can be assigned; write an array into a blob's data")
        sources = [blob.data.copy() for blob in given]
        targets = self[index] if is_slice else [self[index]]
        if len(sources) != len(targets):
            raise ValueError(f"{len(targets)} blobs cannot take the values of {len(sources)}")
        for target, values in zip(targets, sources, strict=True):
            target.reshape(*values.shape)
            target.data = values
