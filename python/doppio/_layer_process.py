"""The child process in which a program of Doppio's, such as `caffe train`, runs Python layers.

It is started as a script, with a socket as descriptor 3. A message on that is a count of buffers,
and then each buffer behind its length.
"""

import contextlib
import importlib.machinery
import importlib.util
import multiprocessing
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from typing import BinaryIO

LENGTH = struct.Struct("Q")
SECONDS_TO_EXIT = 4  # The program waits a second longer.
# These reach all processes of a job, and ask the program to stop or to write a snapshot.
PROGRAMS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def load_packages() -> None:
    """Takes the packages that belong to the program, whatever else is installed by their names."""
    own_folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != own_folder]
    sys.path.append(os.getcwd())
    for name in ("doppio", "caffe"):
        spec = importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(own_folder)])
        if spec is None or spec.loader is None:
            sys.exit(f"error: {own_folder} has no package {name} beside it")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def follow_the_program(connection: socket.socket) -> None:
    """Leaves the signals to the program, and ends with it, even if a layer never returns."""

    def end_after_the_program() -> None:
        watch = select.poll()
        watch.register(connection, select.POLLRDHUP)
        watch.poll()
        time.sleep(SECONDS_TO_EXIT)
        for worker in multiprocessing.active_children():
            worker.kill()
        os._exit(1)

    def become_a_worker() -> None:
        with contextlib.suppress(OSError):
            os.close(connection.detach())
        for number in PROGRAMS_SIGNALS[1:]:
            signal.signal(number, signal.SIG_DFL)

    connection.set_inheritable(False)
    for number in PROGRAMS_SIGNALS:
        signal.signal(number, lambda number, frame: None)
    os.register_at_fork(after_in_child=become_a_worker)
    threading.Thread(target=end_after_the_program, daemon=True).start()


def read(stream: BinaryIO, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise EOFError
    return data


def read_length(stream: BinaryIO) -> int:
    return int(LENGTH.unpack(read(stream, LENGTH.size))[0])


def serve(connection: socket.socket) -> None:
    from doppio import _layer_driver, _ranks

    stream = connection.makefile("rb")
    while True:
        request = [
            memoryview(read(stream, read_length(stream))) for _ in range(read_length(stream))
        ]
        _ranks.place_of_parent = _layer_driver.place_in(request) or _ranks.place_of_parent
        reply = _layer_driver.answer(request)
        sys.stdout.flush()
        connection.sendall(LENGTH.pack(len(reply)))
        for part in reply:
            view = memoryview(part if isinstance(part, bytes) else part.data)
            connection.sendall(LENGTH.pack(view.nbytes))
            if view.nbytes > 0:
                connection.sendall(view)


if __name__ == "__mp_main__":  # A worker that a layer has spawned.
    load_packages()
elif __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"error: {sys.executable} is older than Python 3.10")
    program = socket.socket(fileno=3)
    follow_the_program(program)
    load_packages()
    with contextlib.suppress(EOFError, ConnectionError):
        serve(program)
