"""Where a job's ranks run: on hosts made of namespaces, or else on this machine as it is."""

import contextlib
import itertools
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.launchers import local_open_mpi, open_mpi
from cluster.network import Cluster, Layout, Word, bare_environment
from cluster.process import Process, Unavailable
from cluster.usage import rank_of

from faults.job import Job

MPIRUN = "mpirun"
CAFFE_LAUNCH = "caffe launch"
LAUNCHERS = (MPIRUN, CAFFE_LAUNCH)


@dataclass(frozen=True)
class Placement:
    launcher: str
    hosts: int
    ranks_per_host: int

    @property
    def ranks(self) -> int:
        return self.hosts * self.ranks_per_host

    def host_of(self, rank: int) -> int:
        return rank // self.ranks_per_host

    def __str__(self) -> str:
        return f"{self.launcher}, {self.hosts} x {self.ranks_per_host} ranks"


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


class Site:
    """Starts one job, again and again. Without a cluster it has one host."""

    def __init__(self, job: Job, cluster: Cluster | None) -> None:
        self.job = job
        self.cluster = cluster
        self.host_names = [h.name for h in cluster.hosts] if cluster else [socket.gethostname()]
        self._logs = (job.folder / f"{number}.log" for number in itertools.count())

    def start(self, placement: Placement, words: Sequence[Word]) -> list[Process]:
        """Returns the launchers, in the order of their hosts. The first has the log."""
        caffe = self.job.caffe
        if placement.launcher == MPIRUN:
            return [self._start_on(0, [*self._mpirun(placement), caffe, *words])]
        launch: list[Word] = [caffe, "launch", f"--nproc_per_node={placement.ranks_per_host}"]
        launch += [f"--nnodes={placement.hosts}"]
        if placement.hosts > 1:
            launch += [f"--master_addr={self.host_names[0]}"]
        return [
            self._start_on(host, [*launch, f"--node_rank={host}", *words])
            for host in range(placement.hosts)
        ]

    def ranks(self) -> dict[int, int]:
        """The process id of each rank that runs."""
        found = {}
        for pid in self._processes():
            with contextlib.suppress(OSError):  # It has just ended.
                rank = rank_of(pid)
                if rank is not None and Path(f"/proc/{pid}/exe").samefile(self.job.caffe):
                    found[pid] = (rank, parent_of(pid))
        # A rank's forks, such as the one that asks Open MPI for its settings, have its variables.
        return {rank: pid for pid, (rank, parent) in found.items() if parent not in found}

    def kill_all(self) -> None:
        for pid in self._processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _processes(self) -> Iterator[int]:
        """Ours are those in the job's folder, which nobody else knows."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # It has just ended, or is another user's.
                if (process / "cwd").readlink() == self.job.folder:
                    yield int(process.name)

    def _mpirun(self, placement: Placement) -> list[Word]:
        if self.cluster:
            return open_mpi(self.cluster, [placement.ranks_per_host] * placement.hosts)
        return [*local_open_mpi(), "-n", placement.ranks]

    def _start_on(self, host: int, command: Sequence[Word]) -> Process:
        folder = self.job.folder
        if self.cluster:
            return self.cluster.hosts[host].start(*command, cwd=folder)
        entry = ["env", "-C", str(folder)]
        return Process(entry, [*map(str, command)], bare_environment(folder), next(self._logs))


def can_make_hosts() -> bool:
    try:
        Cluster(Layout(1)).close()
    except Unavailable:
        return False
    return True


@contextlib.contextmanager
def open_site(job: Job, hosts: int | None) -> Iterator[Site]:
    """With `hosts` None, it needs no namespaces. Nothing runs afterwards."""
    with Cluster(Layout(hosts)) if hosts else contextlib.nullcontext() as cluster:
        site = Site(job, cluster)
        try:
            yield site
        finally:
            site.kill_all()
