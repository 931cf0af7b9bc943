#!/usr/bin/env python3
"""Trains for long on two hosts, with tests and snapshots, and checks that no rank grows.

It looks at each rank's resident memory, descriptors and threads after each tenth of the run, over
MPI and over ZeroMQ. Without the right to make namespaces, the two ranks share this machine.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from cluster.process import Failed, Process
from cluster.usage import Usage, usage_of
from faults.job import Job, displayed_iterations
from faults.site import LAUNCHERS, Placement, can_make_hosts, open_site

STAGES = 10
# Under 3 bytes for each of 90,000 iterations, so not even one small block in each goes unnoticed.
MOST_GROWTH_BYTES = 256 << 10


def await_iteration(log: Process, iteration: int) -> None:
    shown, since = 0, time.monotonic()
    while shown < iteration:
        time.sleep(0.2)
        latest = max(displayed_iterations(log.output), default=0)
        if latest > shown:
            shown, since = latest, time.monotonic()
        if not log.is_running() or time.monotonic() - since > 300:
            raise Failed(f"the job has not reached iteration {iteration}:\n{log}")


def settled_usage(pid: int) -> Usage:
    """Without the file and the thread of a snapshot that is being written."""
    samples = []
    for _ in range(10):
        samples.append(usage_of(pid))
        time.sleep(0.02)
    return min(samples, key=lambda usage: usage.descriptors + usage.threads)


def soak(job: Job, placement: Placement, iterations: int) -> list[list[Usage]]:
    """For each rank, its usage after each stage."""
    interval = max(iterations // 200, 1)
    fields = f"display: {interval} test_interval: {interval} snapshot: {interval}"
    with open_site(job, placement.hosts if placement.hosts > 1 else None) as site:
        log = site.start(placement, job.train(f"--set={fields}"))[0]
        history: list[list[Usage]] = [[] for _ in range(placement.ranks)]
        for stage in range(1, STAGES + 1):
            await_iteration(log, iterations * stage // STAGES)
            for rank, pid in site.ranks().items():
                history[rank].append(settled_usage(pid))
        return history


def is_flat(name: str, history: list[Usage]) -> bool:
    first, last = history[0], history[-1]
    flat = (
        last.resident_bytes - first.resident_bytes <= MOST_GROWTH_BYTES
        and last.descriptors <= first.descriptors
        and last.threads <= first.threads
    )
    print(f"{name}: {'flat' if flat else 'GROWS'}")
    print("  memory, KiB", *(f"{usage.resident_bytes >> 10:6}" for usage in history))
    print("  descriptors", *(f"{usage.descriptors:6}" for usage in history))
    print("  threads    ", *(f"{usage.threads:6}" for usage in history), flush=True)
    return flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    tools = Path(__file__).resolve().parents[1] / "build/tools"
    parser.add_argument("--tools", type=Path, default=tools, help="caffe's folder")
    parser.add_argument("--iterations", type=int, default=100_000)
    arguments = parser.parse_args()

    layout = (2, 1) if can_make_hosts() else (1, 2)
    verdicts = []
    for launcher in LAUNCHERS:
        with tempfile.TemporaryDirectory(prefix="soak-") as folder:
            job = Job(arguments.tools.resolve(), Path(folder).resolve())
            placement = Placement(launcher, *layout)
            for rank, history in enumerate(soak(job, placement, arguments.iterations)):
                verdicts.append(is_flat(f"{placement}, rank {rank}", history))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
