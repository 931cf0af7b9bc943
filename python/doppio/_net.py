"""pycaffe's Net."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._blob import Array, Blob, Mirror, to_array
from ._session import Handle, session
from ._weights import Weights

TRAIN = 0
TEST = 1
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Layer:
    type: str
    blobs: list[Blob]


class Net:
    """`Net(prototxt, TEST, weights=caffemodel)`, or `Net(prototxt, caffemodel, TEST)`."""

    def __init__(
        self,
        network_file: Path,
        phase: int | Path,
        weights: Path | int | None = None,
        level: int | None = None,
        stages: Sequence[str] | None = None,
    ) -> None:
        if isinstance(weights, int):
            phase, weights = weights, phase
        if phase not in (TRAIN, TEST) or isinstance(weights, int):
            raise TypeError("the phase must be doppio.TRAIN or doppio.TEST")
        files = [] if weights is None else [os.fspath(weights)]
        native = _core.Net(
            session(), os.fspath(network_file), files, phase == TRAIN, stages or [], level
        )
        self._set_up(native, Weights())

    def _set_up(self, native: _core.Net, weights: Weights) -> None:
        self._native = Handle(native)
        self._weights = weights
        self._infos = native.layers()
        self._layer_names = [layer.name for layer in self._infos]
        # Keeps the arrays of set_input_arrays alive, since the library does not copy them.
        self._records: tuple[Array, Array] | None = None
        self.inputs = native.input_names()
        self.outputs = native.output_names()
        self.top_names = OrderedDict((layer.name, layer.tops) for layer in self._infos)
        self.bottom_names = OrderedDict((layer.name, layer.bottoms) for layer in self._infos)
        self.params = OrderedDict(
            (layer.name, weights.add(layer, self._native))
            for layer in self._infos
            if layer.parameter_shapes
        )
        self.layers = [Layer(layer.type, self.params.get(layer.name, [])) for layer in self._infos]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.blob_loss_weights = OrderedDict(
            pair
            for layer in self._infos
            for pair in zip(layer.tops, layer.loss_weights, strict=True)
        )
        shapes = native.blob_shapes()
        self.blobs = OrderedDict(
            (name, Blob(tuple(shapes[name]), name in self.inputs))
            for name in self.blob_loss_weights
        )
        self._input_shapes = [self.blobs[name].shape for name in self.inputs]
        # The inputs that a layer changes in place, with the values that they were last given.
        self._changed_in_place = {
            name: self.blobs[name].data.copy()
            for layer in self._infos
            for name in {*layer.tops} & {*layer.bottoms} & {*self.inputs}
        }
        for name in self.outputs:
            if self.blob_loss_weights[name] != 0:
                self.blobs[name].diff[...] = self.blob_loss_weights[name]

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> dict[str, Array]:
        """Runs layers `start` to `end`, and returns the outputs, or `end`'s tops, and `blobs`."""
        first = 0 if start is None else self._index_of(start)
        layers = self._infos[first : None if end is None else self._index_of(end) + 1]
        wanted = [*(self.outputs if end is None else self.top_names[end]), *(blobs or [])]
        self._fill(inputs, self.inputs, "inputs", lambda blob: blob._data)
        self._push(reshapes_all=end is None)
        self._push_bottoms(layers)
        written = {top for layer in layers for top in layer.tops} - {*self.inputs}
        watched = {name for name in written if self.blobs[name]._data.array is not None}
        results = self._native().forward(
            start or "", end or "", [*{*wanted, *watched} - {*self.inputs}]
        )
        self._note_batch(written)
        for name in written & results.keys():
            self.blobs[name]._data.put(to_array(results[name]))
        if any(layer.type == "BatchNorm" for layer in self._infos):
            self._weights.pull()
        return {name: self.blobs[name].data for name in wanted}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **gradients: ArrayLike,
    ) -> dict[str, Array]:
        """Goes back over the last batch from the diffs of the outputs, or of `start`'s tops.

        It adds to the diffs of the parameters, and returns those of the inputs and of `diffs`.
        """
        passed = range(
            0 if end is None else self._index_of(end),
            len(self._infos) if start is None else self._index_of(start) + 1,
        )
        sources = self.outputs if start is None else self.top_names[start]
        wanted = [*(self.inputs if end is None else self.bottom_names[end]), *(diffs or [])]
        self._fill(gradients, sources, "outputs", lambda blob: blob._diff)
        # The seeds are copies, since a diff that is asked for later must belong to this pass.
        seeds = {
            name: self.blobs[name].diff.copy()
            for name in sources
            if self.blobs[name]._diff.array is not None
        }
        others = [name for name in self.blobs if name not in sources]
        watched = [
            name for name in others if name in wanted or self.blobs[name]._diff.array is not None
        ]
        native = self._native

        def gradients_of(names: list[str]) -> _core.Gradients:
            return native().backward(seeds, start is None, names, start or "", end or "")

        result = gradients_of(watched)
        self._defer(others, lambda blob: blob._diff, lambda names: gradients_of(names).blobs)
        for name, values in result.blobs.items():
            self.blobs[name]._diff.put(to_array(values))
        for name, parameters in result.parameters.items():
            if self._index_of(name) in passed:
                for blob, values in zip(self.params[name], parameters, strict=True):
                    blob.diff += to_array(values)
        return {name: self.blobs[name].diff for name in wanted}

    def forward_all(
        self, blobs: Iterable[str] | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Runs forward on any number of samples, in batches of the inputs' present size."""
        arrays = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
        count, size = len(arrays[self.inputs[0]]), self.blobs[self.inputs[0]].num
        extra = list(blobs or [])
        parts: dict[str, list[Array]] = {}
        for begin in range(0, count, size):
            rows = np.arange(begin, begin + size) % count
            batch = self.forward(
                extra, None, None, **{name: array[rows] for name, array in arrays.items()}
            )
            for name, values in batch.items():
                parts.setdefault(name, []).append(np.atleast_1d(values).copy())
        return {name: np.concatenate(arrays)[:count] for name, arrays in parts.items()}

    def reshape(self) -> None:
        """Lets all blobs follow the shapes of the inputs."""
        self._push()

    def clear_param_diffs(self) -> None:
        for blobs in self.params.values():
            for blob in blobs:
                blob._diff.put(np.zeros(blob.shape, np.float32))

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Feeds the first MemoryData layer. Contiguous arrays of float32 are not copied."""
        names = [layer.name for layer in self._infos if layer.type == "MemoryData"]
        records = (np.ascontiguousarray(data, np.float32), np.ascontiguousarray(labels, np.float32))
        self._native().set_memory_data(names[0] if names else "", *records)
        self._records = records

    def copy_from(self, path: Path) -> None:
        """Loads a .caffemodel, by the names of layers."""
        self._weights.push()
        self._weights.settle_diffs()
        self._native().load_weights(os.fspath(path))
        self._weights.pull()

    def save(self, path: Path) -> None:
        """Writes a .caffemodel; in HDF5 if the name ends in ".h5"."""
        self._weights.push()
        self._native().save(os.fspath(path))

    def _index_of(self, layer: str) -> int:
        if layer not in self._layer_names:
            raise KeyError(f'the net has no layer "{layer}"')
        return self._layer_names.index(layer)

    def _computed(self) -> list[str]:
        """Names all blobs but the inputs, which keep their values even under in-place layers."""
        return [name for name in self.blobs if name not in self.inputs]

    def _fill(
        self,
        given: dict[str, ArrayLike],
        names: list[str],
        kind: str,
        part: Callable[[Blob], Mirror],
    ) -> None:
        if given and {*given} != {*names}:
            raise ValueError(f"given {sorted(given)}, but the net's {kind} are {names}")
        for name, values in given.items():
            blob, array = self.blobs[name], np.asarray(values, np.float32)
            if name in self.inputs and array.ndim == len(blob.shape):
                blob.reshape(*array.shape)
            part(blob).get()[...] = array

    def _push(self, reshapes_all: bool = True) -> None:
        """Hands the library the inputs and the edited weights. Call it before any run."""
        self._weights.push()
        for name in self.inputs:
            self._native().set_input(name, self.blobs[name].data, self.blobs[name].shape)
        shapes = [self.blobs[name].shape for name in self.inputs]
        if reshapes_all and shapes != self._input_shapes:
            for name, shape in self._native().blob_shapes().items():
                self.blobs[name]._resize(tuple(shape))
            self._input_shapes = shapes

    def _push_bottoms(self, layers: Sequence[_core.LayerInfo]) -> None:
        """Hands the library what `layers` take from earlier layers, in case it was edited."""
        known = {*self.inputs}
        for name, seen in self._changed_in_place.items():
            # The array never shows the layer's result, so only an edit may take that one's place.
            values = self.blobs[name].data
            if not np.array_equal(values, seen):
                self._native().set_blob(name, values, values.shape)
                self._changed_in_place[name] = values.copy()
        for layer in layers:
            for name in {*layer.bottoms} - known:
                mirror = self.blobs[name]._data
                if mirror.array is not None:
                    self._native().set_blob(name, mirror.get(), mirror.shape)
            known.update(layer.bottoms, layer.tops)

    def _note_batch(self, written: Iterable[str] | None = None) -> None:
        """Marks the blobs that a run wrote, by default all, to be fetched when they are read."""
        names = self._computed() if written is None else [*written]
        for blob in self.blobs.values():
            blob._diff.pending = None
        for name in names:
            self.blobs[name]._data.pending = None
        if self._native().has_batch():
            native = self._native
            shapes = native().batch_shapes()
            for name in names:
                self.blobs[name]._resize(tuple(shapes[name]))
            self._defer(names, lambda blob: blob._data, lambda names: native().blobs(names))

    def _defer(
        self,
        names: list[str],
        part: Callable[[Blob], Mirror],
        compute: Callable[[list[str]], dict[str, _core.Blob]],
    ) -> None:
        """Computes each blob when it is read. A second costly read computes all the rest."""
        # The references are weak, so that a net and its memory go with its last reference.
        mirrors = weakref.WeakValueDictionary({name: part(self.blobs[name]) for name in names})
        cheap = {*self.outputs}
        passes = 0

        def fetch(name: str) -> None:
            nonlocal passes
            passes += name not in cheap
            batch = [n for n, m in mirrors.items() if m.pending] if passes > 1 else [name]
            for fetched, values in compute(batch).items():
                mirrors[fetched].put(to_array(values))

        for name, mirror in mirrors.items():
            mirror.pending = partial(fetch, name)
