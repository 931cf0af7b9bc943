"""This process among the ranks of its job."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._error import refusal

# The rank and the number of ranks, if this interpreter only runs the layers of another program.
place_of_parent: tuple[int, int] | None = None


def _place() -> tuple[int, int]:
    if place_of_parent is not None:
        return place_of_parent
    from ._session import session  # It needs the library, which a layer's interpreter may lack.

    return session().rank(), session().ranks()


def rank() -> int:
    """Returns this process's rank in its job, counted from 0."""
    return _place()[0]


def ranks() -> int:
    """How many processes the job has."""
    return _place()[1]


def mean_over_ranks(values: ArrayLike) -> float | NDArray[np.float64]:
    """Returns the mean of all ranks' numbers or arrays. All must call it, and get the same bits."""
    from ._session import session

    if session().ranks() != ranks():
        raise refusal(
            "a layer that a command runs cannot reach the other ranks",
            "train from a Python script",
        )
    array = np.asarray(values, np.float64)
    mean = np.array(session().mean(array.ravel().tolist())).reshape(array.shape)
    return mean if mean.ndim > 0 else float(mean)


solver_rank = rank
solver_count = ranks


def _refuse_own_processes(call: str) -> NoReturn:
    raise refusal(
        f"{call} makes a job of processes that the script starts, but here a launcher starts them",
        "train as for one process, and run the script with `mpirun -n 4 python SCRIPT`",
    )


def set_solver_count(count: int) -> None:
    if count != ranks():
        _refuse_own_processes(f"set_solver_count({count})")


def set_solver_rank(number: int) -> None:
    if number != rank():
        _refuse_own_processes(f"set_solver_rank({number})")


def set_multiprocess(is_multiprocess: bool) -> None:
    """Has nothing to do: each rank is a process already."""


def has_nccl() -> bool:
    """Whether a script can connect its own processes through the class NCCL, which it cannot."""
    return False


class NCCL:
    def __init__(self, solver: object, uid: object) -> None:
        _refuse_own_processes("caffe.NCCL")

    @staticmethod
    def new_uid() -> bytes:
        _refuse_own_processes("caffe.NCCL")
