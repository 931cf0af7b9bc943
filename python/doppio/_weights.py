"""Keeps the arrays of `net.params` and the library's weights alike."""

from functools import partial

import numpy as np

from . import _core
from ._blob import Array, Blob, to_array
from ._session import Handle


class Weights:
    """Those of one net, or of all nets of a solver. Only arrays that were asked for cost time."""

    def __init__(self) -> None:
        self.layers: dict[str, list[Blob]] = {}
        self._nets: dict[str, Handle[_core.Net]] = {}
        self._seen: dict[str, list[Array]] = {}  # As the library had them, to tell edits by.

    def add(self, layer: _core.LayerInfo, net: Handle[_core.Net]) -> list[Blob]:
        self._nets[layer.name] = net
        if layer.name not in self.layers:
            self.layers[layer.name] = [Blob(tuple(shape)) for shape in layer.parameter_shapes]
            for blob in self.layers[layer.name]:
                blob._data.pending = partial(self._fetch, layer.name)
        return self.layers[layer.name]

    def push(self) -> None:
        """Hands the library what the program has written into the arrays."""
        edits = [
            (name, index, blob.data)
            for name, seen in self._seen.items()
            for index, blob in enumerate(self.layers[name])
            if not np.array_equal(blob.data.view(np.uint32), seen[index].view(np.uint32))
        ]
        if edits:
            self.settle_diffs()
        for name, index, values in edits:
            self._nets[name]().set_parameter(name, index, values)
        if edits:
            self.pull()  # Other layers may share them.

    def pull(self) -> None:
        for name in self._seen:
            self._fetch(name)

    def settle_diffs(self) -> None:
        """A solver's last update is worked out from the weights, so before those change."""
        for blobs in self.layers.values():
            for blob in blobs:
                if blob._diff.pending is not None:
                    blob._diff.get()

    def _fetch(self, name: str) -> None:
        self._seen[name] = [to_array(blob) for blob in self._nets[name]().parameters(name)]
        for blob, values in zip(self.layers[name], self._seen[name], strict=True):
            blob._data.put(values.copy())
