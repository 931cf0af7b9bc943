"""pycaffe's Net."""

import itertools
import operator
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._blob import Array, Blob, BlobVec
from ._error import refusal
from ._handle import Handle
from ._job import Job
from ._layer import TEST, TRAIN, Layer
from ._layer_driver import owned_by
from ._mirrors import Mirror, to_array
from ._net_blobs import Data, Diffs
from ._session import draw_seed, session_for_a_job
from ._surgery import replace_blobs
from ._weights import Place, Use, WeightDiffs, WeightUse

Path = str | os.PathLike[str]
LayerCallback = Callable[[int], object]


def layer_type_list() -> list[str]:
    """Returns the names of all layer types."""
    return _core.layer_types()


class Net:
    """`Net(prototxt, TEST, weights=caffemodel)`, or `Net(prototxt, caffemodel, TEST)`."""

    def __init__(
        self,
        network_file: Path,
        phase: int | Path,
        *others: Path | int | Sequence[str] | None,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        weights: Path | None = None,
    ) -> None:
        given: dict[str, object] = {"level": level, "stages": stages, "weights": weights}
        order = ["weights", "level", "stages"]
        if isinstance(phase, str | os.PathLike):
            given["weights"], order = phase, ["phase", "level", "stages"]
        elif others and isinstance(others[0], int):
            order = ["level", "stages", "weights"]
        if len(others) > len(order):
            raise TypeError("Net takes a prototxt, a phase, weights, a level and stages")
        given = {"phase": phase, **given, **dict(zip(order, others, strict=False))}
        self._load(os.fspath(network_file), **given)  # type: ignore[arg-type]

    def _load(
        self,
        model: str,
        phase: int,
        weights: Path | None,
        level: int | None,
        stages: Sequence[str] | None,
    ) -> None:
        if phase not in (TRAIN, TEST):
            raise TypeError("the phase must be caffe.TRAIN or caffe.TEST")
        files = [] if weights is None else [os.fspath(weights)]
        job = Job()
        with job, owned_by(job.drivers):
            native = _core.Net(
                session_for_a_job(), model, files, phase == TRAIN, stages or [], level, draw_seed()
            )
        self._set_up(native, job, 0)

    def _set_up(self, native: _core.Net, job: Job, number: int) -> None:
        self._native = Handle(native)
        self._job = job
        infos = native.layers()
        drivers = {layer: driver for (net, layer), driver in job.drivers.items() if net == number}
        self._tops = [layer.tops for layer in infos]
        self._tops_by_range: dict[tuple[int, int], tuple[set[str], set[str]]] = {}
        self._bottoms = [layer.bottoms for layer in infos]
        self._layer_names = [layer.name for layer in infos]
        self._parameter_ids = {
            layer.name: layer.parameter_ids for layer in infos if layer.parameter_ids
        }
        python_tops = {
            name: top
            for index, driver in drivers.items()
            for name, top in zip(self._tops[index], driver.tops, strict=True)
            if name not in self._bottoms[index]
        }
        self._data = Data(job.lock, self._native, infos, python_tops)
        self._diffs = Diffs(job.lock, self._native, self._data)
        self._weight_diffs = WeightDiffs(job.lock)
        # Keeps the arrays of set_input_arrays alive, since the library does not copy them.
        self._records: tuple[Array, Array] | None = None
        self._callbacks: dict[str, list[LayerCallback]] = {}

        self.inputs = native.input_names()
        self.outputs = native.output_names()
        self.top_names = OrderedDict(zip(self._layer_names, self._tops, strict=True))
        self.bottom_names = OrderedDict(zip(self._layer_names, self._bottoms, strict=True))
        self.blob_loss_weights = OrderedDict(
            pair for layer in infos for pair in zip(layer.tops, layer.loss_weights, strict=True)
        )
        self.blobs = OrderedDict(
            (name, Blob(Mirror(self._data, name), Mirror(self._diffs, name)))
            for name in self.blob_loss_weights
        )
        self.layers = [
            self._bind(drivers[index].layer if index in drivers else Layer(), layer)
            for index, layer in enumerate(infos)
        ]
        for driver in drivers.values():
            driver.before_call, driver.after_call = job.weights.pull, job.weights.push
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.params = OrderedDict(
            (name, layer.blobs)
            for name, layer in zip(self._layer_names, self.layers, strict=True)
            if layer.blobs
        )

        self._blob_names = list(self.blobs)
        self._blobs = BlobVec(self.blobs.values())
        self._blob_loss_weights = list(self.blob_loss_weights.values())
        self._inputs = self._ids_of(self.inputs)
        self._outputs = self._ids_of(self.outputs)

    def _bind(self, layer: Layer, info: _core.LayerInfo) -> Layer:
        """Makes the layer's blobs show the net's parameters."""
        if info.type != "Python":
            layer.type = info.type
        for index, key in enumerate(info.parameter_ids):
            shape = tuple(info.parameter_shapes[index])
            for mirrors in (self._job.weights, self._weight_diffs):
                mirrors.places.setdefault(key, Place(self._native, info.name, index, shape))
            data = WeightUse(self._job.weights, key, shape)
            diff = Use(self._weight_diffs, key, shape)
            if index < len(layer.blobs):
                layer.blobs[index]._data, layer.blobs[index]._diff = data, diff
            else:
                layer.blobs.append(Blob(data, diff))
        return layer

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> dict[str, Array]:
        """Runs layers `start` to `end`, and returns the outputs, or `end`'s tops, and `blobs`."""
        first = 0 if start is None else self._index_of(start)
        last = len(self.layers) - 1 if end is None else self._index_of(end)
        wanted = self.outputs if end is None else self._tops[last]
        if blobs is not None:
            wanted = [*wanted, *self._checked(blobs)]
        if inputs and {*inputs} != {*self.inputs}:
            raise ValueError(f"given {sorted(inputs)}, but the net's inputs are {self.inputs}")
        with self._job.lock:
            for name, values in inputs.items():
                blob, array = self.blobs[name], np.asarray(values, np.float32)
                if array.shape != blob.shape:
                    # As in pycaffe, a gray image fills all channels.
                    is_gray = array.shape == (blob.num, 1, blob.height, blob.width)
                    if array.ndim == len(blob.shape) and not is_gray:
                        blob.reshape(*array.shape)
                blob.data = array
            self._forward(first, last, wanted)
            return {name: self.blobs[name].data for name in wanted}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **gradients: ArrayLike,
    ) -> dict[str, Array]:
        """Goes from layer `start` down to layer `end`, and adds to the diffs of the parameters.

        It returns the diffs of the inputs, or of `end`'s bottoms, and those named in `diffs`.
        """
        first = len(self.layers) - 1 if start is None else self._index_of(start)
        last = 0 if end is None else self._index_of(end)
        wanted = [*(self.inputs if end is None else self._bottoms[last]), *self._checked(diffs)]
        if gradients and {*gradients} not in ({*self.outputs}, {*self._tops[first]}):
            raise ValueError(f"given {sorted(gradients)}, but the net's outputs are {self.outputs}")
        with self._job.lock:
            for name, values in gradients.items():
                self.blobs[name].diff = values
            self._backward(first, last, wanted)
            return {name: self.blobs[name].diff for name in wanted}

    def forward_all(
        self, blobs: Iterable[str] | None = None, **inputs: ArrayLike
    ) -> dict[str, Array]:
        """Runs forward on any number of samples, in batches of the inputs' present size."""
        extra = list(blobs or [])
        outputs = [_copies(self.forward(extra, None, None, **part)) for part in self._batch(inputs)]
        return _joined(outputs, inputs)

    def forward_backward_all(
        self,
        blobs: Iterable[str] | None = None,
        diffs: Iterable[str] | None = None,
        **arrays: ArrayLike,
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Like forward_all, and goes backward too. `arrays` are inputs, and diffs of outputs."""
        strays = {*arrays} - {*self.inputs, *self.outputs}
        if strays:
            raise ValueError(f"given {sorted(strays)}, which are neither inputs nor outputs")
        extra_blobs, extra_diffs = list(blobs or []), list(diffs or [])
        outputs, gradients = [], []
        for part in self._batch(arrays):
            inputs = {name: values for name, values in part.items() if name in self.inputs}
            seeds = {name: values for name, values in part.items() if name not in inputs}
            outputs.append(_copies(self.forward(extra_blobs, None, None, **inputs)))
            gradients.append(_copies(self.backward(extra_diffs, None, None, **seeds)))
        return _joined(outputs, arrays), _joined(gradients, arrays)

    def reshape(self) -> None:
        """Lets all blobs follow the shapes of the inputs."""
        with self._job:
            self._data.push()
            self._native().reshape()
            self._data.refresh_all()

    def clear_param_diffs(self) -> None:
        with self._job.lock:
            self._weight_diffs.reset()

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Feeds the first MemoryData layer. Contiguous arrays of float32 are not copied."""
        pairs = zip(self._layer_names, self.layers, strict=True)
        first = next((name for name, layer in pairs if layer.type == "MemoryData"), "")
        records = (np.ascontiguousarray(data, np.float32), np.ascontiguousarray(labels, np.float32))
        with self._job.lock:
            self._native().set_memory_data(first, *records)
            self._records = records

    _set_input_arrays = set_input_arrays

    def copy_from(self, path: Path) -> None:
        """Loads weights, in either format, by the names of layers."""
        with self._job:
            self._native().load_weights(os.fspath(path))

    load_hdf5 = copy_from

    def save(self, path: Path) -> None:
        """Writes a .caffemodel; in HDF5 if the name ends in ".h5"."""
        if os.fspath(path).endswith(".h5"):
            self.save_hdf5(path)
            return
        with self._job.saving():
            reshaped = self._reshaped_weights()
            self._native().save(os.fspath(path))
            if reshaped:
                replace_blobs(os.fspath(path), reshaped)

    def save_hdf5(self, path: Path) -> None:
        with self._job.saving():
            for layer, index in self._reshaped_weights():
                raise refusal(
                    f'blob {index} of layer "{self._layer_names[layer]}" has been reshaped, and '
                    "such a net cannot be saved in HDF5",
                    'call save, with a name that ends in ".caffemodel"',
                )
            self._native().save_hdf5(os.fspath(path))

    def share_with(self, other: "Net") -> None:
        """From now on, each layer has the very weights of `other`'s layer of its name."""
        names = [name for name in self.params if name in other.params]
        for name in names:
            own, theirs = ([blob.shape for blob in net.params[name]] for net in (self, other))
            if own != theirs:
                raise refusal(
                    f'layer "{name}" has blobs of {own} here, but of {theirs} in the other net',
                    "rename the layer, or give it the same settings in both nets",
                )
        with self._job:
            for name in names:
                for key, its in zip(
                    self._parameter_ids[name], other._parameter_ids[name], strict=True
                ):
                    self._job.weights.follow(key, other._job.weights, its)
            self._job.weights.push()

    def before_forward(self, callback: LayerCallback) -> None:
        """Calls `callback` with each layer's index, as do the next three. Layers are not fused."""
        self._callbacks.setdefault("before_forward", []).append(callback)

    def after_forward(self, callback: LayerCallback) -> None:
        self._callbacks.setdefault("after_forward", []).append(callback)

    def before_backward(self, callback: LayerCallback) -> None:
        self._callbacks.setdefault("before_backward", []).append(callback)

    def after_backward(self, callback: LayerCallback) -> None:
        self._callbacks.setdefault("after_backward", []).append(callback)

    def _forward(self, start: int, end: int, wanted: Iterable[str] = ()) -> float:
        """Runs the layers of these indices and all between, and returns their loss."""
        loss = 0.0
        for first, last in self._ranges("forward", operator.index(start), operator.index(end), 1):
            written, made = self._tops_of(first, last)
            with self._job:
                native, data = self._native(), self._data
                data.push(made.__contains__)
                kept = written.intersection((*wanted, *data.begin_run()))
                try:
                    results = native.forward(first, last, [*kept])
                except BaseException:
                    data.refresh(written)
                    raise
                known = {name: to_array(blob) for name, blob in results.items() if name in written}
                data.refresh(written, known)
                loss += native.loss()
        return loss

    def _tops_of(self, first: int, last: int) -> tuple[set[str], set[str]]:
        """Returns the tops of these layers, and those of them that no earlier layer writes."""
        if (first, last) not in self._tops_by_range:
            written = {*itertools.chain(*self._tops[first : last + 1])}
            self._tops_by_range[first, last] = written, written.difference(*self._tops[:first])
        return self._tops_by_range[first, last]

    def _backward(self, start: int, end: int, wanted: Iterable[str] = ()) -> None:
        for first, last in self._ranges("backward", operator.index(start), operator.index(end), -1):
            with self._job:
                self._push()
                kept = [*{*wanted, *self._diffs.begin_run()}]
                self._weight_diffs.add(self._native().backward(first, last, kept))
                self._diffs.refresh_all()

    def _ranges(self, way: str, start: int, end: int, step: int) -> Iterator[tuple[int, int]]:
        """Yields the whole range, or if there are callbacks each layer, between their calls."""
        before, after = self._callbacks.get("before_" + way), self._callbacks.get("after_" + way)
        if not before and not after:
            yield start, end
            return
        for index in range(start, end + step, step):
            for callback in before or ():
                callback(index)
            yield index, index
            for callback in after or ():
                callback(index)

    def _batch(self, arrays: Mapping[str, ArrayLike]) -> Iterator[dict[str, Array]]:
        """Yields the samples in batches of the net's size. Zeros fill up the last one."""
        samples = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
        counts = {len(values) for values in samples.values()}
        if len(counts) != 1:
            lengths = {name: len(values) for name, values in samples.items()}
            raise ValueError(f"give arrays with equally many samples, not {lengths}")
        size = self.blobs[next(iter(samples))].num
        for begin in range(0, counts.pop(), size):
            parts = {name: values[begin : begin + size] for name, values in samples.items()}
            yield {
                name: np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))
                for name, part in parts.items()
            }

    def _reshaped_weights(self) -> dict[tuple[int, int], Array]:
        """Returns them by the number of the layer, and of the blob in it."""
        return {
            (number, index): blob.data
            for number, info in enumerate(self._native().layers())
            for index, (shape, blob) in enumerate(
                zip(info.parameter_shapes, self.layers[number].blobs, strict=False)
            )
            if blob.shape != tuple(shape)
        }

    def _top_ids(self, layer: int) -> list[int]:
        return self._ids_of(self._tops[layer])

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._ids_of(self._bottoms[layer])

    def _ids_of(self, names: Iterable[str]) -> list[int]:
        return [self._blob_names.index(name) for name in names]

    def _index_of(self, layer: str) -> int:
        if layer not in self._layer_names:
            raise NoSuchLayerError(f'the net has no layer "{layer}"')
        return self._layer_names.index(layer)

    def _checked(self, names: Iterable[str] | None) -> list[str]:
        checked = list(names or [])
        for name in checked:
            self._native().shape_of(name)
        return checked

    def _push(self) -> None:
        self._data.push()
        self._diffs.push()

    def _refresh(self) -> None:
        self._data.refresh_all()
        self._diffs.refresh_all()


class NoSuchLayerError(KeyError, ValueError):
    """Scripts for pycaffe expect the ValueError."""


def _copies(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.atleast_1d(values).copy() for name, values in arrays.items()}


def _joined(
    parts: Sequence[Mapping[str, Array]], given: Mapping[str, ArrayLike]
) -> dict[str, Array]:
    """Puts the batches of each blob together, without the samples that have filled up the last."""
    count = np.shape(next(iter(given.values())))[0]
    names = parts[0] if parts else ()
    return {name: np.concatenate([part[name] for part in parts])[:count] for name in names}
