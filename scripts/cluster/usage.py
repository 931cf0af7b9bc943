"""What running processes hold: memory, descriptors, connections and ports."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from cluster.network import Host

RANK_VARIABLES = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK")
ESTABLISHED = "01"  # In /proc/net/tcp.


@dataclass(frozen=True)
class Usage:
    peak_bytes: int  # Resident, shared memory and mapped files included.
    descriptors: int
    connections: int  # Over TCP.
    threads: int
    resident_bytes: int  # Now.


def rank_of(pid: int) -> int | None:
    """As its launcher told the process."""
    variables = Path(f"/proc/{pid}/environ").read_text()
    match = re.search(rf"(?:^|\0)(?:{'|'.join(RANK_VARIABLES)})=(\d+)", variables)
    return int(match[1]) if match else None


def usage_of(pid: int) -> Usage:
    process = Path(f"/proc/{pid}")
    peak_kib, kib = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", (process / "status").read_text())
    open_files = []
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has just been closed.
            open_files.append(str(descriptor.readlink()))
    tables = [table.read_text().splitlines()[1:] for table in (process / "net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    connected = {f"socket:[{row[9]}]" for row in rows if row[3] == ESTABLISHED}
    connections = len(connected.intersection(open_files))
    threads = len(list((process / "task").iterdir()))
    return Usage(1024 * int(peak_kib), len(open_files), connections, threads, 1024 * int(kib))


def listeners(host: Host, program: Path) -> list[tuple[str, int]]:
    """The addresses and ports on which `program` listens. "*" and "0.0.0.0" stand for all."""
    found = []
    table = host.run("ss", "--tcp", "--listening", "--numeric", "--processes", "--no-header")
    for line in table.splitlines():
        # Hydra leaves a socket of its own open in the programs that it starts.
        if set(re.findall(r'\("([^"]+)",pid=', line)) == {program.name}:
            address, port = line.split()[3].rsplit(":", 1)
            found.append((address.split("%")[0], int(port)))
    return found
