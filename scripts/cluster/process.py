"""Programs that run in the background, and waiting for them with a limit."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# Long enough for a busy machine; only a hang should reach it.
PATIENCE_SECONDS = 60.0
# A user other than root often lacks the folders of `ip` and `tc`.
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


class Unavailable(Exception):
    """This machine lacks a program or a right. That says nothing about the product."""


class Failed(AssertionError):
    """A program did not do what was expected. The message holds its output."""


def find_program(*names: str) -> str:
    """The path of the first that is installed."""
    for name in names:
        if path := shutil.which(name, path=SEARCH_PATH):
            return path
    raise Unavailable(f"{names[0]} is not installed; run scripts/install_deps.sh launchers")


def wait_until(
    condition: Callable[[], object], seconds: float = PATIENCE_SECONDS, pause: float = 0.05
) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


class Process:
    """Runs `entry + command`, where `entry` leads into a host. Its output goes to `log`."""

    def __init__(
        self,
        entry: Sequence[str],
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
    ) -> None:
        self._command = shlex.join(command)
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [*entry, *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __str__(self) -> str:
        lines = self.output.splitlines()
        if len(lines) > 60:
            lines[20:-40] = ["..."]
        state = "running" if self.is_running() else f"status {self._child.returncode}"
        return "\n".join([f"$ {self._command}", *lines, f"({state})"])

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def is_running(self) -> bool:
        return self._child.poll() is None

    def wait(self, seconds: float = PATIENCE_SECONDS) -> int:
        """Returns the exit status, or minus the signal's number."""
        try:
            return self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Failed(f"this has not ended after {seconds:g} s:\n{self}") from None

    def succeed(self, seconds: float = PATIENCE_SECONDS) -> str:
        """Waits for status 0, and returns the output."""
        if self.wait(seconds) != 0:
            raise Failed(f"this failed:\n{self}")
        return self.output

    def wait_for(self, text: str, seconds: float = PATIENCE_SECONDS) -> None:
        wait_until(lambda: text in self.output or not self.is_running(), seconds)
        if text not in self.output:
            raise Failed(f'this did not print "{text}":\n{self}')

    def wake(self, pid: int) -> None:
        """For when the program, which has that id, has been stopped. nsenter then stops too."""
        os.kill(pid, signal.SIGCONT)
        self._child.send_signal(signal.SIGCONT)

    def reap(self) -> None:
        """For once the program has been killed. nsenter stops itself when its child is stopped."""
        self._child.send_signal(signal.SIGCONT)
        self._child.wait()
