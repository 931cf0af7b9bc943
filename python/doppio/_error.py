"""The package's error, and the way of a script's own exceptions through the library."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Error(RuntimeError):
    """A bad file, argument or record, or the failure of another rank."""

    __module__ = "doppio"


def refusal(cause: str, fix: str) -> Error:
    return Error(f"error: {cause}\n  fix: {fix}")


class _Failure(threading.local):
    exception: BaseException | None = None


_failure = _Failure()


def remember(exception: BaseException) -> None:
    """Notes what a layer or a callback has raised, since the library only passes on a text."""
    if _failure.exception is None:
        _failure.exception = exception


@contextmanager
def raising_originals() -> Iterator[None]:
    """Replaces the library's Error by the script's own exception, if that has caused it."""
    _failure.exception = None
    try:
        yield
    except Error as error:
        if _failure.exception is None:
            raise
        place = str(error).partition("\n")[0]
        vars(_failure.exception).setdefault("__notes__", []).append(place)
        raise _failure.exception from _failure.exception.__cause__
    finally:
        _failure.exception = None
