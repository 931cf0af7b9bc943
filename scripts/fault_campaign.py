#!/usr/bin/env python3
"""Kills, freezes and cuts off ranks, and checks what docs/reference/failures.md promises.

Each run suffers a series of faults, and after each is resumed on other ranks and hosts, under
mpirun or caffe launch. Every fault must end the job with a status other than 0, and every error
must name the right rank, host and iteration. In the end the run must have the same bits as an
unbroken one of a single rank.

The seed fixes the faults, their victims and their delays, though not the instruction that they
interrupt. Without the right to make namespaces, all ranks share this machine and none is cut off.
"""

import argparse
import random
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cluster.network import Word
from cluster.process import Failed
from faults import trial
from faults.job import BATCH, Job
from faults.site import CAFFE_LAUNCH, LAUNCHERS, Placement, Site, can_make_hosts, open_site
from faults.trial import CUT, FREEZE, KILL, Fault, Outcome, Trial, require_resumed

HOSTS = 3
SHARDS = 7  # A prime, so that no number of ranks gets equal shares.
LAYOUTS = [(1, 2), (1, 3), (1, 4), (2, 1), (3, 1), (2, 2), (3, 2)]  # Hosts, and ranks on each.
MOMENTS = [trial.STARTING, *[trial.TRAINING, trial.SNAPSHOTTING] * 2]
LONGEST_DELAY = 0.05
LAST_ITERATIONS = 50  # A run ends on a multiple of this.
PROMISED_SECONDS = 2


@dataclass(frozen=True)
class Campaign:
    tools: Path
    folder: Path
    timeout: int
    has_hosts: bool

    def train(self, fields: str = "") -> list[Word]:
        flags = [f"--global_batch={SHARDS * BATCH}", "--reproducible", "--resume"]
        return Job.train(*flags, f"--timeout={self.timeout}", f"--set={fields}")

    def draw_placement(self, dice: random.Random, launcher: str, least_hosts: int) -> Placement:
        most_hosts = HOSTS if self.has_hosts else 1
        layouts = [layout for layout in LAYOUTS if least_hosts <= layout[0] <= most_hosts]
        return Placement(launcher, *dice.choice(layouts))

    def draw_faults(self, dice: random.Random) -> Iterator[Fault]:
        """As from a deck of cards, so that even a few have each kind under each launcher."""
        kinds = [KILL, FREEZE, CUT] if self.has_hosts else [KILL, FREEZE]
        deck = [(kind, launcher) for kind in kinds for launcher in LAUNCHERS]
        while True:
            for kind, launcher in dice.sample(deck, len(deck)):
                placement = self.draw_placement(dice, launcher, 2 if kind == CUT else 1)
                victim, moment = dice.randrange(placement.ranks), dice.choice(MOMENTS)
                yield Fault(kind, placement, victim, moment, dice.uniform(0, LONGEST_DELAY))


class Run:
    def __init__(self, campaign: Campaign, name: str, faults: list[Fault], last: Placement) -> None:
        self.name = name
        self.job = Job(campaign.tools, campaign.folder / name)
        self.outcomes: list[Outcome] = []
        self.failure = ""
        self.iterations = 0
        self._campaign = campaign
        self._faults = faults
        self._last = last

    def suffer(self) -> None:
        campaign = self._campaign
        try:
            with open_site(self.job, HOSTS if campaign.has_hosts else None) as site:
                for fault in self._faults:
                    self.outcomes.append(Trial(site, fault, campaign.train()).run())
                self._finish(site)
        except Failed as failure:
            self.failure = str(failure)

    def _finish(self, site: Site) -> None:
        start = self.job.newest_snapshot()
        self.iterations = (start // LAST_ITERATIONS + 2) * LAST_ITERATIONS
        launchers = site.start(self._last, self._campaign.train(f"max_iter: {self.iterations}"))
        for launcher in launchers:
            launcher.succeed()
        require_resumed(launchers[0], start)


def compare_with_unbroken(campaign: Campaign, runs: list[Run]) -> None:
    job = Job(campaign.tools, campaign.folder / "unbroken")
    longest = max(run.iterations for run in runs)
    fields = f"max_iter: {longest} snapshot: {LAST_ITERATIONS} snapshot_keep: {longest}"
    with open_site(job, None) as site:
        site.start(Placement(CAFFE_LAUNCH, 1, 1), campaign.train(fields))[0].succeed(600)
    for run in runs:
        if run.job.weight_bits(run.iterations) != job.weight_bits(run.iterations):
            run.failure = f"its weights at iteration {run.iterations} are not the unbroken run's"


def print_summary(outcomes: list[Outcome]) -> None:
    print("Seconds until a rank is named, the launcher shows that and all ends: median / worst")
    print(f"{'fault':8}{'launcher':14}count{'named':>16}{'shown':>16}{'ended':>16}")
    groups = defaultdict(list)
    for o in outcomes:
        seconds = (o.report_seconds, o.show_seconds, o.end_seconds)
        groups[o.fault.kind, o.fault.placement.launcher].append(seconds)
    for (kind, launcher), rows in sorted(groups.items()):
        times = [f"{statistics.median(c):8.2f} /{max(c):6.2f}" for c in zip(*rows, strict=True)]
        print(f"{kind:8}{launcher:14}{len(rows):5}{''.join(times)}")
    moments = Counter(outcome.fault.moment for outcome in outcomes)
    print(", ".join(f"{count} while {moment}" for moment, count in moments.items()), end="; ")
    print(sum(o.hit_a_snapshot for o in outcomes), "just after a snapshot's file was seen open")
    for name, is_root in (("rank 0", True), ("another rank", False)):
        lost = [o.lost_iterations for o in outcomes if (o.fault.victim == 0) == is_root]
        print(f"{len(lost)} to {name}: {lost.count(0)} lost no iteration,", end=" ")
        print(f"and none more than {max(lost, default=0)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    tools = Path(__file__).resolve().parents[1] / "build/tools"
    parser.add_argument("--tools", type=Path, default=tools, help="caffe's folder")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--faults", type=int, default=10, help="in each run")
    parser.add_argument("--parallel", type=int, default=6, help="runs at a time; they mostly wait")
    parser.add_argument("--timeout", type=int, default=2, help="the jobs' --timeout")
    parser.add_argument("--one-host", action="store_true", help="make no namespaces")
    parser.add_argument("--timed", action="store_true", help="a death must be named within 2 s")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.faults, arguments.parallel, arguments.timeout) < 1:
        parser.error("each count must be at least 1")

    has_hosts = not arguments.one_host and can_make_hosts()
    if not has_hosts:
        print("Without namespaces: all ranks share one host, and none is cut off")
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        campaign = Campaign(
            arguments.tools.resolve(), Path(folder).resolve(), arguments.timeout, has_hosts
        )
        dice = random.Random(arguments.seed)
        faults = campaign.draw_faults(dice)
        runs = [
            Run(
                campaign,
                f"run{number}",
                [next(faults) for _ in range(arguments.faults)],
                campaign.draw_placement(dice, dice.choice(LAUNCHERS), 1),
            )
            for number in range(arguments.runs)
        ]
        with ThreadPoolExecutor(arguments.parallel) as pool:
            list(pool.map(Run.suffer, runs))
        if finished := [run for run in runs if not run.failure]:
            compare_with_unbroken(campaign, finished)

    failures = [f"{run.name}: {run.failure}" for run in runs if run.failure]
    outcomes = [outcome for run in runs for outcome in run.outcomes]
    for outcome in outcomes:
        is_late = outcome.fault.kind == KILL and outcome.report_seconds > PROMISED_SECONDS
        if arguments.timed and is_late:
            failures.append(f"{outcome.fault}: named only after {outcome.report_seconds:.2f} s")
    for failure in failures:
        print(f"FAILED {failure}\n")
    print_summary(outcomes)
    sound = sum(not run.failure for run in runs)
    print(f"Seed {arguments.seed}: {len(outcomes)} faults were handled,", end=" ")
    print(f"and {sound} of {len(runs)} runs ended with the bits of the unbroken one")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
