"""Shows a script the library's values as arrays. The library has layouts and devices of its own."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from . import _core
from ._blob import Array, Memory, Shape

Key = TypeVar("Key")


def to_array(blob: _core.Blob) -> Array:
    return np.asarray(memoryview(blob)).reshape(blob.shape)


class Mirrors(Generic[Key]):
    """Copies of some of the library's arrays, each made when it is first asked for.

    Before a run, those that the script may have written go to the library. After it, those that the
    script still holds are filled again, and the others are dropped. So an array costs time only
    while the script uses it.
    """

    def __init__(self, lock: "threading.RLock") -> None:
        self._lock = lock
        self._copies: dict[Key, Memory] = {}
        self._touched: set[Key] = set()  # Those that were in the script's hands since the last run.

    def array(self, key: Key) -> Array:
        with self._lock:
            memory = self._memory(key)
            self._touched.add(key)
            return memory.array()

    def shape(self, key: Key) -> Shape:
        raise NotImplementedError

    def resize(self, key: Key, shape: Shape) -> None:
        raise NotImplementedError

    def held(self) -> set[Key]:
        return {key for key, memory in self._copies.items() if memory.is_held}

    def put(self, arrays: Mapping[Key, Array]) -> None:
        """Takes values that the library has just given, and whose memory nobody else uses."""
        for key, values in arrays.items():
            if key in self._copies and self._copies[key].is_held:
                self._copies[key].put(values)
            else:
                self._copies[key] = Memory(values.shape, values.reshape(-1))

    def refresh(self, keys: Set[Key], known: Mapping[Key, Array] | None = None) -> None:
        """Notes that the library has changed these arrays, some of them to the `known` values."""
        held = {}
        for key in self._copies.keys() & keys:
            # A copy that cannot be filled again must not be taken for an edit later.
            self._touched.discard(key)
            if not (known and key in known) and (memory := self._copies.pop(key)).is_held:
                held[key] = memory
        if held:
            known = {**self._read(held), **(known or {})}
            self._copies.update(held)
        if known:
            self.put(known)
        for key, memory in self._copies.items():
            if memory.is_held:
                self._touched.add(key)

    def _read(self, keys: Collection[Key]) -> Mapping[Key, Array]:
        raise NotImplementedError

    def _memory(self, key: Key) -> Memory:
        if key not in self._copies:
            self.put(self._read([key]))
        return self._copies[key]

    def _keep(self, keys: Iterable[Key]) -> None:
        """Has the next push send these, whether the script has written them or not."""
        for key in keys:
            self._memory(key)
            self._touched.add(key)

    def _edits(self) -> Iterator[tuple[Key, Array]]:
        """Yields what the script may have written. An edit counts until its turn has passed."""
        for key in list(self._touched):
            yield key, self._copies[key].values()
            if not self._copies[key].is_held:
                self._touched.discard(key)


@dataclass(frozen=True)
class Mirror(Generic[Key]):
    """The data or the diff of one blob of a net."""

    mirrors: Mirrors[Key]
    key: Key

    @property
    def shape(self) -> Shape:
        return self.mirrors.shape(self.key)

    def array(self) -> Array:
        return self.mirrors.array(self.key)

    def resize(self, shape: Shape) -> None:
        self.mirrors.resize(self.key, shape)
