"""The command lines and variables with which launchers start a job on a cluster."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster.network import Cluster, Host, Word
from cluster.process import Process, find_program

MASTER_PORT = 29611


def _host_list(cluster: Cluster, ranks: Sequence[int]) -> str:
    return ",".join(f"{cluster.hosts[index].name}:{count}" for index, count in enumerate(ranks))


def local_open_mpi() -> list[Word]:
    command: list[Word] = [find_program("mpirun.openmpi", "orterun"), "--allow-run-as-root"]
    # All hosts have the same cores, and each would bind its first rank to the first of them.
    return [*command, "--oversubscribe", "--bind-to", "none"]


def open_mpi(cluster: Cluster, ranks: Sequence[int] = ()) -> list[Word]:
    """For the first host. `ranks` has a count for each host; without it, add flags that place."""
    command = [*local_open_mpi(), "--mca", "plm_rsh_agent", cluster.remote_shell]
    if ranks:
        command += ["-host", _host_list(cluster, ranks), "-n", sum(ranks)]
    return command


def find_hydra() -> str:
    return find_program("mpiexec.hydra")


def hydra(cluster: Cluster, ranks: Sequence[int]) -> list[Word]:
    """For the first host."""
    shell: list[Word] = ["-launcher", "rsh", "-launcher-exec", cluster.remote_shell]
    return [find_hydra(), *shell, "-hosts", _host_list(cluster, ranks), "-n", sum(ranks)]


def find_torchrun() -> Path:
    """In the order in which install_deps.sh looks for it."""
    if chosen := os.environ.get("TORCHRUN"):
        return Path(find_program(chosen)).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(find_program("torchrun", str(cache / "doppio/torch/bin/torchrun"))).absolute()


def pytorch_variables(
    cluster: Cluster, ranks: Sequence[int]
) -> list[tuple[Host, Mapping[str, Word]]]:
    """Each rank's host, and what a user would export there."""
    places = [(cluster.hosts[i], local) for i, count in enumerate(ranks) for local in range(count)]
    common: dict[str, Word] = {
        "WORLD_SIZE": len(places),
        "MASTER_ADDR": cluster.hosts[0].address if len(ranks) > 1 else "127.0.0.1",
        "MASTER_PORT": MASTER_PORT,
    }
    return [
        (host, {**common, "RANK": rank, "LOCAL_RANK": local})
        for rank, (host, local) in enumerate(places)
    ]


def start_over_mpi(
    cluster: Cluster, ranks: Sequence[int], command: Sequence[Word], cwd: Path
) -> list[Process]:
    return [cluster.hosts[0].start(*open_mpi(cluster, ranks), *command, cwd=cwd)]


def start_over_zeromq(
    cluster: Cluster, ranks: Sequence[int], command: Sequence[Word], cwd: Path
) -> list[Process]:
    """One process for each rank, in their order."""
    places = pytorch_variables(cluster, ranks)
    return [host.start(*command, env=variables, cwd=cwd) for host, variables in places]


TRANSPORTS = {"MPI": start_over_mpi, "ZeroMQ": start_over_zeromq}
