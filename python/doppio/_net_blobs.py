"""The data and the diffs of a net's blobs."""

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence, Set

import numpy as np

from . import _core
from ._blob import Array, Shape
from ._handle import Handle
from ._layer_driver import OwnBlob
from ._mirrors import Mirrors, to_array


def arrays_of(blobs: Mapping[str, _core.Blob]) -> dict[str, Array]:
    return {name: to_array(blob) for name, blob in blobs.items()}


class _Computed(Mirrors[str]):
    """Values that a fused run does not store, so that reading one repeats a part of the run."""

    # A script that has had so many computed one by one is probably going through all.
    _SINGLE_READS = 2

    def __init__(
        self, lock: "threading.RLock", net: Handle[_core.Net], names: Sequence[str]
    ) -> None:
        super().__init__(lock)
        self._net = net
        self._names = names
        self._at_hand: set[str] = set()  # Reading these computes nothing.
        self._single_reads = 0
        self._asked_for: set[str] = set()  # Since the last run.
        self._asked_for_before: set[str] = set()

    def array(self, key: str) -> Array:
        self._asked_for.add(key)
        return super().array(key)

    def begin_run(self) -> set[str]:
        """Returns what the run should store: all that is held, or was read after the last two."""
        habitual = self._asked_for & self._asked_for_before
        self._asked_for_before, self._asked_for = self._asked_for, set()
        self._single_reads = 0
        return habitual | self.held()

    def refresh_all(self) -> None:
        self._single_reads = 0
        if self._copies:
            self.refresh({*self._copies})

    def _fetch(self, names: Sequence[str]) -> dict[str, _core.Blob]:
        raise NotImplementedError

    def _read(self, keys: Collection[str]) -> Mapping[str, Array]:
        names = {*keys}
        if not names <= self._at_hand:
            self._single_reads += 1
            if self._single_reads > self._SINGLE_READS:
                names.update(name for name in self._names if name not in self._copies)
        return arrays_of(self._fetch([*names]))


class Data(_Computed):
    def __init__(
        self,
        lock: "threading.RLock",
        net: Handle[_core.Net],
        layers: Sequence[_core.LayerInfo],
        python_tops: Mapping[str, OwnBlob],
    ) -> None:
        tops = [top for layer in layers for top in layer.tops]
        super().__init__(lock, net, [*dict.fromkeys(tops)])
        self._python_tops = python_tops
        self._inputs = {*net().input_names()}
        # The blobs that a pass may take as the script has left them.
        self.fed = self._inputs.union(
            *(layer.tops for layer in layers if layer.type == "DummyData")
        )
        self._fed_in_place = {name for name in self.fed if tops.count(name) > 1}
        self._unchanged = self._inputs - self._fed_in_place  # No run writes these.
        self._unread = {*tops}.difference(self.fed, *(layer.bottoms for layer in layers))
        self._at_hand = self.fed | self._unread | {*python_tops}
        self.put({name: top.data.copy() for name, top in python_tops.items() if top.data.any()})

    def shape(self, key: str) -> Shape:
        memory = self._copies.get(key)
        return tuple(self._net().shape_of(key)) if memory is None else memory.shape

    def resize(self, key: str, shape: Shape) -> None:
        with self._lock:
            if shape == self.shape(key):
                return
            if math.prod(shape) > math.prod(self.shape(key)) and key not in self._copies:
                self.put({key: np.zeros(shape, np.float32)})
            self._memory(key).resize(shape)
            self._touched.add(key)

    def begin_run(self) -> set[str]:
        return (super().begin_run() - self.fed) | self._fed_in_place

    def push(self, is_overwritten: Callable[[str], bool] = lambda name: False) -> None:
        """Hands the library what the script has written, unless the run overwrites it unread."""
        for name, values in self._edits():
            if name in self._python_tops:  # Such a layer may leave its top as it finds it.
                self._give_to_layer(name, values)
            is_idle = name in self._unread or values.size == 0 or is_overwritten(name)
            if name in self.fed or not is_idle:
                self._net().set_blob(name, values, values.shape)

    def refresh(self, keys: Set[str], known: Mapping[str, Array] | None = None) -> None:
        stale = keys - self._unchanged
        if known and not self._unchanged.isdisjoint(known):
            known = {name: values for name, values in known.items() if name in stale}
        Mirrors.refresh(self, stale, known)
        # As in Caffe, the next pass starts from what a layer has made of its input.
        self._keep(self._fed_in_place & stale)

    def refresh_all(self) -> None:
        self._single_reads = 0
        if self._copies or self._fed_in_place:
            self.refresh({*self._copies, *self._fed_in_place})

    def keep_fed_blobs(self) -> None:
        """Has the next push send all that the script feeds, since the library is to lose it."""
        self._keep(self.fed)

    def _give_to_layer(self, name: str, values: Array) -> None:
        known = to_array(self._net().data([name])[name])
        if known.shape != values.shape or known.tobytes() != values.tobytes():
            self._python_tops[name].put(values)

    def _fetch(self, names: Sequence[str]) -> dict[str, _core.Blob]:
        return self._net().data(names)


class Diffs(_Computed):
    def __init__(self, lock: "threading.RLock", net: Handle[_core.Net], data: Data) -> None:
        super().__init__(lock, net, data._names)
        self._data = data
        self._at_hand = {*net().output_names()}

    def array(self, key: str) -> Array:
        with self._lock:
            self._memory(key).resize(self.shape(key))
            return super().array(key)

    def shape(self, key: str) -> Shape:
        return self._data.shape(key)

    def resize(self, key: str, shape: Shape) -> None:
        """Has nothing to do: a diff takes the shape of its data when it is next used."""

    def push(self, only_outputs: bool = False) -> None:
        """Hands the library what the script has written. Push the data first."""
        for name, values in self._edits():
            if only_outputs and name not in self._at_hand:
                continue
            if values.size == math.prod(self._net().shape_of(name)) > 0:
                self._net().set_diff(name, values)

    def keep_outputs(self) -> None:
        """Has the next push send the diffs of the outputs, since the library is to lose them."""
        self._keep(self._at_hand)

    def _fetch(self, names: Sequence[str]) -> dict[str, _core.Blob]:
        return self._net().diffs(names)
