"""The library's objects, which must not outlive the script."""

import weakref
from typing import Generic, TypeVar

from ._error import refusal

Native = TypeVar("Native")


class Handle(Generic[Native]):
    """Holds a library object. All are released at exit, as MPI must end before the process."""

    _all: "weakref.WeakSet[Handle[object]]" = weakref.WeakSet()

    def __init__(self, native: Native) -> None:
        self._native: Native | None = native
        Handle._all.add(self)  # type: ignore[arg-type]

    def __call__(self) -> Native:
        if self._native is None:
            raise refusal("the interpreter is ending", "do this earlier")
        return self._native

    def replace(self, native: Native) -> None:
        self._native = native

    @classmethod
    def close_all(cls) -> None:
        for handle in list(cls._all):
            handle._native = None
