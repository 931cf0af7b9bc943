"""The commands that pip puts on the PATH. Each starts the program of its name."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / Path(sys.argv[0]).name
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    os.environ["DOPPIO_INSTALLED_PYTHON"] = sys.executable  # Python layers then run in it too.
    os.execv(program, [str(program), *sys.argv[1:]])
