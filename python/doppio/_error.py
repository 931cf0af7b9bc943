"""The package's error, and the way of a script's own exceptions through the library."""

import threading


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


def raise_original(error: BaseException | None) -> None:
    """Call it after the library. It raises the script's exception, if that has caused `error`."""
    original, _failure.exception = _failure.exception, None
    if original is not None and isinstance(error, Error):
        vars(original).setdefault("__notes__", []).append(str(error).partition("\n")[0])
        raise original from original.__cause__
