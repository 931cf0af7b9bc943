"""The data and the diffs of parameters."""

import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from . import _core
from ._blob import Array, Memory, Shape
from ._error import refusal
from ._handle import Handle
from ._mirrors import Mirrors, to_array


@dataclass(frozen=True)
class Place:
    """The first use of a parameter in a net."""

    net: Handle[_core.Net]
    layer: str
    index: int
    shape: Shape


class Use:
    """The data or the diff of one blob of a layer. Layers that share it may differ in its shape."""

    def __init__(self, mirrors: Mirrors[int], parameter: int, shape: Shape) -> None:
        self.shape = shape
        self._mirrors = mirrors
        self._parameter = parameter
        self._count = math.prod(shape)
        self._misfit: Memory | None = None  # The values, while the layer takes another number.

    def array(self) -> Array:
        if self._misfit is not None:
            return self._misfit.array()
        return self._mirrors.array(self._parameter).reshape(self.shape)

    def resize(self, shape: Shape) -> None:
        if self._misfit is None and math.prod(shape) != self._count:
            self._misfit = Memory(self.shape, self.array().flatten())
        self.shape = shape
        if self._misfit is None:
            return
        self._misfit.resize(shape)
        if math.prod(shape) == self._count:
            values, self._misfit = self._misfit.values(), None
            self.array()[...] = values


class WeightUse(Use):
    """Scripts that prune a net reshape its weights, save them, and load them into a smaller net."""

    _mirrors: "Weights"

    def resize(self, shape: Shape) -> None:
        super().resize(shape)
        self._mirrors.misfits.pop(id(self), None)
        if self._misfit is not None:
            self._mirrors.misfits[id(self)] = self._mirrors.places[self._parameter], shape


class Weights(Mirrors[int]):
    """The weights of one net, or of all nets of a solver, by their ids."""

    def __init__(self, lock: "threading.RLock") -> None:
        super().__init__(lock)
        self.places: dict[int, Place] = {}
        self.misfits: dict[int, tuple[Place, Shape]] = {}  # By the id of their WeightUse.
        self._loads = 0  # How often the library's nets were replaced.
        self._mirrored = (0, -1)  # The version that the copies have.
        # For share_with: the weights that some of these stand for, and the version of each leader
        # when the two were last alike.
        self._leaders: dict[int, tuple[Weights, int]] = {}
        self._alike: dict[Weights, tuple[int, int]] = {}

    def array(self, key: int) -> Array:
        leader, key = self._leader_of(key)
        with leader._lock:
            leader._catch_up()
            return Mirrors.array(leader, key)

    def follow(self, key: int, other: "Weights", its_key: int) -> None:
        """Makes a parameter another name for one of `other`."""
        leader = other._leader_of(its_key)
        if leader != (self, key):
            self._leaders[key] = leader
            self._copies.pop(key, None)
            self._touched.discard(key)
            self._alike.clear()

    def refuse_misfits(self) -> None:
        for place, shape in self.misfits.values():
            raise refusal(
                f'blob {place.index} of layer "{place.layer}" has been reshaped to {shape}, but '
                f"the layer takes {place.shape}",
                "save the net, change the layer in its prototxt, and load the two as a new net",
            )

    def push(self) -> None:
        """Hands the library what the script has written. Call it before a run."""
        if not self._copies and not self._leaders:
            return
        self._push_own()
        for leader, pairs in self._pairs_by_leader().items():
            with leader._lock:
                leader._push_own()
                if self._alike.get(leader) != leader._version():
                    for own, theirs in pairs:
                        self._write(own, leader._read([theirs])[theirs])
                    self._alike[leader] = leader._version()
        if self._leaders:
            self._mirrored = self._version()

    def pull(self, is_replaced: bool = False) -> None:
        """Lets the arrays follow the library. Call it after a run."""
        self._loads += is_replaced
        if self._copies or self._leaders:
            self._catch_up()

    def _catch_up(self) -> None:
        if self._mirrored == self._version():
            return
        self._mirrored = self._version()
        self.refresh({*self._copies})
        for leader, pairs in self._pairs_by_leader().items():
            if leader not in self._alike:
                continue
            with leader._lock:
                for own, theirs in pairs:
                    leader._write(theirs, self._read([own])[own])
                leader._catch_up()
                self._alike[leader] = leader._version()

    def _push_own(self) -> None:
        self._catch_up()
        for key, values in self._edits():
            self._write(key, values)
        for key in self._copies.keys() - self._touched:
            del self._copies[key]  # A look at all weights must not double a net's memory.
        self._mirrored = self._version()

    def _leader_of(self, key: int) -> tuple["Weights", int]:
        weights = self
        while key in weights._leaders:
            weights, key = weights._leaders[key]
        return weights, key

    def _pairs_by_leader(self) -> dict["Weights", list[tuple[int, int]]]:
        pairs: dict[Weights, list[tuple[int, int]]] = {}
        for key in self._leaders:
            leader, its_key = self._leader_of(key)
            pairs.setdefault(leader, []).append((key, its_key))
        return pairs

    def _version(self) -> tuple[int, int]:
        place = next(iter(self.places.values()), None)
        return self._loads, 0 if place is None else place.net().weights_version()

    def _read(self, keys: Collection[int]) -> Mapping[int, Array]:
        places = {key: self.places[key] for key in keys}
        return {key: to_array(p.net().parameter(p.layer, p.index)) for key, p in places.items()}

    def _write(self, key: int, values: Array) -> None:
        place = self.places[key]
        place.net().set_parameter(place.layer, place.index, values)


class WeightDiffs(Mirrors[int]):
    """The diffs of one net's parameters. They add up here, and only a solver takes them."""

    def __init__(self, lock: "threading.RLock") -> None:
        super().__init__(lock)
        self.places: dict[int, Place] = {}
        self._source: Callable[[Place], _core.Blob] | None = None

    def reset(self, source: Callable[[Place], _core.Blob] | None = None) -> None:
        """Makes all diffs what `source` gives when they are read, or else zeros."""
        self._source = source
        self.refresh({*self._copies})

    def add(self, gradients: Mapping[str, list[_core.Blob]]) -> None:
        for key, place in self.places.items():
            blob = gradients[place.layer][place.index]
            if memoryview(blob).nbytes == 0:
                continue
            if key in self._copies or self._source is not None:
                self._memory(key).values()[...] += to_array(blob)
            else:
                self.put({key: to_array(blob)})
            self._touched.add(key)

    def settle(self) -> None:
        """Reads all diffs now, since their source is about to go."""
        for _ in self.all():
            pass
        self._source = None

    def all(self) -> Iterator[tuple[Place, Array]]:
        """Yields the diffs that may be other than zeros."""
        for key, place in self.places.items():
            if key in self._copies or self._source is not None:
                yield place, self._memory(key).values()

    def edits(self) -> Iterator[tuple[Place, Array]]:
        """Yields the diffs that may differ from their source, or all if they were cleared."""
        if self._source is None:
            self._keep(self.places)
        return ((self.places[key], values) for key, values in self._edits())

    def _read(self, keys: Collection[int]) -> Mapping[int, Array]:
        if self._source is None:
            return {key: np.zeros(self.places[key].shape, np.float32) for key in keys}
        return {key: to_array(self._source(self.places[key])) for key in keys}
