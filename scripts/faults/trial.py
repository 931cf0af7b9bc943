"""One fault: a job is started, harmed, and judged by how it ends and by what it says."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.network import Word
from cluster.process import Failed, Process, wait_until

from faults.job import DISPLAY, SNAPSHOT, displayed_iterations
from faults.site import Placement, Site

KILL, FREEZE, CUT = "kill", "freeze", "cut"
STARTING, TRAINING, SNAPSHOTTING = "starting up", "training", "in a snapshot"

LOSS = re.compile(r"error: rank (?P<rank>\d+) on (?P<host>\S+) (?P<rest>.*)")
POLL_SECONDS = 0.004
# One snapshot may be in the writing while the next falls due.
MOST_UNSAVED_ITERATIONS = 2 * SNAPSHOT + 1


@dataclass(frozen=True)
class Fault:
    kind: str
    placement: Placement
    victim: int  # A cut takes its whole host.
    moment: str
    delay: float  # Seconds into that part of the run.

    def __str__(self) -> str:
        return f"{self.kind} rank {self.victim} while {self.moment} ({self.placement})"


@dataclass(frozen=True)
class Outcome:
    fault: Fault
    report_seconds: float  # From the fault until a rank is named, by that line's own time.
    show_seconds: float  # Until a launcher has passed that line on.
    end_seconds: float  # Until all processes have ended.
    hit_a_snapshot: bool  # Rank 0 had one of its files open.
    lost_iterations: int  # From the newest snapshot to the iteration that was named.


class Trial:
    """Raises Failed if the job does not behave as promised."""

    def __init__(self, site: Site, fault: Fault, words: Sequence[Word]) -> None:
        self._site = site
        self._fault = fault
        self._resumes_at = site.job.newest_snapshot()
        self._launchers = site.start(fault.placement, words)

    def run(self) -> Outcome:
        try:
            return self._run()
        except Failed as failure:
            logs = map(str, self._launchers)
            raise Failed("\n".join([f"{self._fault}: {failure}", *logs])) from None

    def _run(self) -> Outcome:
        pids = self._await_moment()
        hit_a_snapshot = self._is_snapshotting(pids[0])
        start = time.time()
        with self._harm(pids[self._fault.victim]):
            self._await("name a rank", lambda: any(LOSS.search(p.output) for p in self._launchers))
            shown = time.time()
            if not wait_until(self._has_ended):
                raise Failed(f"the job hangs; ranks {sorted(self._site.ranks())} still run")
            ended = time.time()
        if any(launcher.wait() == 0 for launcher in self._launchers):
            raise Failed("a launcher's status is 0")
        require_resumed(self._launchers[0], self._resumes_at)
        iteration = max(self._judge_log(host) for host in range(len(self._launchers)))
        lost = max(iteration - self._site.job.newest_snapshot(), 0)
        reported = min(
            seconds_from(start, line)
            for launcher in self._launchers
            for line in launcher.output.splitlines()
            if LOSS.search(line)
        )
        return Outcome(self._fault, reported, shown - start, ended - start, hit_a_snapshot, lost)

    def _has_ended(self) -> bool:
        return not any(p.is_running() for p in self._launchers) and not self._site.ranks()

    def _await(self, deed: str, condition: Callable[[], object]) -> None:
        came = False

        def has_come() -> bool:
            nonlocal came
            over = not any(launcher.is_running() for launcher in self._launchers)
            came = bool(condition())
            return came or over

        wait_until(has_come, pause=POLL_SECONDS)
        if not came:
            raise Failed(f"the job did not {deed}")

    def _await_moment(self) -> dict[int, int]:
        """Returns the ranks' process ids."""
        log, fault = self._launchers[0], self._fault
        pids: dict[int, int] = {}
        while len(pids) < fault.placement.ranks and log.is_running():
            time.sleep(10 * POLL_SECONDS)
            pids = self._site.ranks()
        self._await("form", lambda: "started by" in log.output)
        if fault.moment != STARTING:
            self._await("train", lambda: displayed_iterations(log.output))
            time.sleep(fault.delay)
        if fault.moment == SNAPSHOTTING:
            self._await("write a snapshot", lambda: self._is_snapshotting(pids[0]))
        return pids

    def _is_snapshotting(self, pid: int) -> bool:
        with contextlib.suppress(OSError):  # A file has just been closed.
            files = (file.readlink() for file in Path(f"/proc/{pid}/fd").iterdir())
            drafts = (file for file in files if file.suffix == ".tmp")
            return any(file.parent == self._site.job.snapshots for file in drafts)
        return False

    def _harm(self, pid: int) -> contextlib.ExitStack:
        """Leaving the result heals a cut."""
        healing = contextlib.ExitStack()
        if self._fault.kind == CUT:
            cluster = self._site.cluster
            assert cluster
            host = cluster.hosts[self._fault.placement.host_of(self._fault.victim)]
            cluster.cut(host)
            healing.callback(cluster.heal, host)
        else:
            try:
                os.kill(pid, signal.SIGKILL if self._fault.kind == KILL else signal.SIGSTOP)
            except ProcessLookupError:
                raise Failed("the rank had ended by itself") from None
        return healing

    def _culprits_seen_from(self, host: int) -> set[int]:
        """Each side of a cut can only know that the other has gone."""
        fault, placement = self._fault, self._fault.placement
        if fault.kind != CUT:
            return {fault.victim}
        cut = placement.host_of(fault.victim)
        return {r for r in range(placement.ranks) if (placement.host_of(r) == cut) != (host == cut)}

    def _judge_log(self, host: int) -> int:
        """Returns the last iteration that it names, or 0."""
        log, placement = self._launchers[host].output, self._fault.placement
        culprits = self._culprits_seen_from(host)
        errors = [line for line in log.splitlines() if "error: " in line]
        # If the victim was the rank that speaks for its node, the launcher does instead.
        if not errors and not re.search(rf"caffe launch: rank {self._fault.victim} ", log):
            raise Failed(f"the log of host {host} names no rank")
        iterations = [0]
        for error in errors:
            loss = LOSS.search(error)
            if not loss or int(loss["rank"]) not in culprits:
                raise Failed(f"this does not name one of the ranks {sorted(culprits)}: {error}")
            if loss["host"] != self._site.host_names[placement.host_of(int(loss["rank"]))]:
                raise Failed(f"this names the wrong host: {error}")
            iterations.append(self._judge_iteration(error))
        return max(iterations)

    def _judge_iteration(self, error: str) -> int:
        named = re.search(r"at iteration (\d+)", error)
        if not named and self._fault.moment == STARTING:
            return 0
        # A launcher may lose the end of the log, so that gives only a lower bound.
        shown = displayed_iterations(self._launchers[0].output)
        least = shown[-1] - 1 if shown else self._resumes_at
        most = self._site.job.newest_snapshot() + MOST_UNSAVED_ITERATIONS
        if not named or not least <= int(named[1]) <= most:
            raise Failed(f"this does not name an iteration from {least} to {most}: {error}")
        return int(named[1])


def seconds_from(start: float, line: str) -> float:
    """To the time in a log's line. Time zones differ by quarters of an hour, which it ignores."""
    minutes, seconds = re.findall(r" \d\d:(\d\d):(\d\d\.\d+) ", line)[0]
    quarter = 15 * 60
    return (60 * int(minutes) + float(seconds) - start + quarter / 2) % quarter - quarter / 2


def require_resumed(log: Process, iteration: int) -> None:
    """A job that started afresh, or from an older snapshot, would reach the right weights too."""
    shown = displayed_iterations(log.output)
    if shown and not iteration <= shown[0] < iteration + DISPLAY:
        raise Failed(f"the job went on at {shown[0]}, but its newest snapshot was at {iteration}")
