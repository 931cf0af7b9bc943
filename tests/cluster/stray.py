"""Behaves like a port scanner or a misdirected client towards one port of a job under test.

    stray.py ADDRESS PORT

It then keeps idle connections open until it is ended. If the port refuses it, it says so.
"""

import contextlib
import random
import signal
import socket
import sys

IDLE_CONNECTIONS = 300
MESSAGES = (
    b"",
    b"GET / HTTP/1.1\r\nHost: example\r\n\r\n",
    b"\xff" * 64,  # Read as a length, this is the largest there is.
    b"\x7f" * 64,
    b"\0" * 64,
    random.Random(1).randbytes(32 << 20),
)


def main():
    target = (sys.argv[1], int(sys.argv[2]))
    try:
        socket.create_connection(target, timeout=2).close()
    except ConnectionRefusedError:
        print("done: refused", flush=True)
        signal.pause()
    idle = []
    # The job may hang up, or let us wait, at any point.
    for message in MESSAGES:
        with contextlib.suppress(OSError), socket.create_connection(target, timeout=1) as stray:
            stray.sendall(message)
    with contextlib.suppress(OSError):
        for index in range(IDLE_CONNECTIONS):
            idle.append(socket.create_connection(target, timeout=2))
            idle[-1].send(b"D" * (index % 2))
    print("done", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
