"""Keeps the arrays of `net.params` and the library's weights alike."""

from collections.abc import Callable, Iterable
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from . import _core
from ._blob import Array, Blob, to_array
from ._session import Handle

LayerReader = Callable[[str], list[_core.Blob]]


class Weights:
    """The weights of one net, or of a solver's nets. Only arrays that were read cost time."""

    def __init__(self) -> None:
        # The blobs by layer and index. The references are weak, since the blobs refer to this
        # object: a cycle would keep the library's memory, and a solver's report open, until the
        # collector runs.
        self._blobs: WeakValueDictionary[tuple[str, int], Blob] = WeakValueDictionary()
        self._nets: dict[str, Handle[_core.Net]] = {}
        # The values as last fetched from the library, against which edits are detected.
        self._seen: dict[str, list[Array]] = {}

    def add(self, layer: _core.LayerInfo, net: Handle[_core.Net]) -> list[Blob]:
        self._nets[layer.name] = net
        blobs = []
        for index, shape in enumerate(layer.parameter_shapes):
            blob = Blob(tuple(shape))
            blob._data.pending = partial(self._fetch, layer.name)
            blobs.append(self._blobs.setdefault((layer.name, index), blob))
        return blobs

    def push(self) -> None:
        """Hands the library what the program has written into the arrays."""
        edits = [
            (name, index, blob.data)
            for name, seen in self._seen.items()
            for index, blob in self._blobs_of(name, len(seen))
            if not np.array_equal(blob.data.view(np.uint32), seen[index].view(np.uint32))
        ]
        if edits:
            self.settle_diffs()
        for name, index, values in edits:
            self._nets[name]().set_parameter(name, index, values)
        if edits:
            self.pull()  # Other layers may share the edited weights.

    def pull(self) -> None:
        for name in self._seen:
            self._fetch(name)

    def defer_diffs(self, layers: Iterable[str], read: LayerReader | None) -> None:
        """Has `read` fetch the diffs of `layers` on demand. With None, they stay as they are."""
        names = {*layers}
        for (name, _), blob in self._blobs.items():
            if name in names:
                blob._diff.pending = None if read is None else partial(self._fill_diffs, name, read)

    def settle_diffs(self) -> None:
        """Fetches the pending diffs. They derive from the weights, so call it before an edit."""
        for blob in self._blobs.values():
            if blob._diff.pending is not None:
                blob._diff.get()

    def _blobs_of(self, layer: str, count: int) -> list[tuple[int, Blob]]:
        """Returns the layer's blobs that are still alive; one may outlive the others."""
        return [(i, blob) for i in range(count) if (blob := self._blobs.get((layer, i)))]

    def _fetch(self, name: str) -> None:
        seen = self._seen[name] = [to_array(blob) for blob in self._nets[name]().parameters(name)]
        for index, blob in self._blobs_of(name, len(seen)):
            blob._data.put(seen[index].copy())

    def _fill_diffs(self, name: str, read: LayerReader) -> None:
        diffs = read(name)
        for index, blob in self._blobs_of(name, len(diffs)):
            blob._diff.put(to_array(diffs[index]))
