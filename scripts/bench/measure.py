"""Runs a training job, times its steps by its log, and then stops it."""

import math
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

# The first loss line ends the first step, so the warm-up is two steps long.
WARM_UP_GAPS = 1
FEWEST_GAPS = 4
DAY = 24 * 3600
LOSS_LINE = re.compile(r"I\d+ (\d+):(\d+):([\d.]+) .*\] Iteration \d+\b.*, loss = (\S+)")


@dataclass(frozen=True)
class Run:
    step_seconds: float  # The median.
    peak_bytes: int  # Resident, in the job's largest process.
    log: str


def run_to_end(
    command: list[str], folder: Path, environment: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Exits with the command's messages if it fails."""
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{result.stderr}error: this failed: {shlex.join(command)}")
    return result


def output_of(command: list[str], folder: Path, environment: dict[str, str] | None = None) -> str:
    return run_to_end(command, folder, environment).stdout


def _time_steps(lines: Iterable[str], seconds: float, log: list[str]) -> list[float]:
    """Returns nothing if the job ends first, or diverges."""
    gaps: list[float] = []
    previous = None
    for line in lines:
        log.append(line)
        if not (match := LOSS_LINE.match(line)):
            continue
        hour, minute, second, loss = map(float, match.groups())
        if not math.isfinite(loss):
            break
        now = 3600 * hour + 60 * minute + second
        if previous is not None:
            gaps.append((now - previous) % DAY)
        previous = now
        timed = gaps[WARM_UP_GAPS:]
        if len(timed) >= FEWEST_GAPS and sum(timed) >= seconds:
            return timed
    return []


def _peak_bytes(pid: int) -> int:
    """The largest peak among a running process and its children, which are mpirun's ranks."""
    peaks = [0]
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            status = path.read_text(errors="replace")
        except OSError:  # Some process has just ended.
            continue
        if re.search(rf"^P?Pid:\s+{pid}$", status, re.MULTILINE):
            peaks += [1024 * int(size) for size in re.findall(r"VmHWM:\s+(\d+) kB", status)]
    return max(peaks)


def measure(command: list[str], folder: Path, environment: dict[str, str], seconds: float) -> Run:
    """Exits with the end of the job's log if that fails."""
    log: list[str] = []
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            gaps = _time_steps(job.stdout or [], seconds, log)
            peak = _peak_bytes(job.pid)
        finally:
            job.terminate()
            job.communicate()
    if not gaps:
        sys.exit(f"{''.join(log[-20:])}error: this failed or diverged: {shlex.join(command)}")
    return Run(statistics.median(gaps), peak, "".join(log))
