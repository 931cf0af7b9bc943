"""Hosts, switches and links, made of Linux namespaces.

A host has its own name, address, /etc/hosts and /dev/shm. Files and cores are shared. No route
leads out, and no name is looked up by DNS.

Nothing is registered with the machine, so clusters cannot collide. All that runs in one belongs to
a PID namespace whose first process reads a pipe from us. When that closes, even because we were
killed, the kernel ends every process, and the links and mounts go with them.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cluster.process import SEARCH_PATH, Failed, Process, Unavailable, find_program

SUBNET = "10.90.0"
# Two whole offloaded segments. With less the link stays under its rate; with more, short messages
# exceed it.
BURST_BYTES = 140_000
INHERITED_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS")

Word = str | int | Path


@dataclass(frozen=True)
class Layout:
    hosts: int = 1
    megabits: int | None = None  # Of each host's link, each way; by default unlimited.
    switches: int = 1  # Host i hangs from switch i % switches.
    uplink_megabits: int | None = None  # From each of several switches to the one above them.
    shm_bytes: int = 1 << 30
    own_cores: bool = False  # Each host keeps to one core, so that none takes another's time.


def bare_environment(scratch: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
        "PATH": SEARCH_PATH,
        # Open MPI names its folders by host and process id, which all clusters share.
        "TMPDIR": str(scratch),
        "XDG_CONFIG_HOME": str(scratch / "config"),  # The hosts share the key of their jobs.
        "OMP_NUM_THREADS": "1",
        "LSAN_OPTIONS": "detect_leaks=0",  # MPI's plug-ins do not free all that they take.
    }


def _limit(device: str, megabits: int | None) -> list[str]:
    shape = f"tbf rate {megabits}mbit burst {BURST_BYTES} latency 100ms"
    return [f"tc qdisc add dev {device} root {shape}"] if megabits else []


class Host:
    def __init__(self, cluster: "Cluster", index: int) -> None:
        self.name = f"host{index}"
        self.address = f"{SUBNET}.{index + 1}"
        self.switch = f"leaf{index % cluster.layout.switches}"
        self._index = index
        self._cluster = cluster
        self._hosts_file = cluster.folder / f"{self.name}.hosts"
        self._entry = cluster.folder / "enter" / self.name

    def start(
        self, *command: Word, env: Mapping[str, Word] | None = None, cwd: Path | None = None
    ) -> Process:
        """`env` adds to the cluster's bare environment."""
        settings = [f"{name}={value}" for name, value in (env or {}).items()]
        entry = [str(self._entry), "env", "-C", str(cwd or self._cluster.folder), "env"]
        return self._cluster.start_at_switch([*settings, *map(str, command)], through=entry)

    def run(self, *command: Word) -> str:
        return self.start(*command).succeed()

    def configure(self, *commands: str) -> None:
        self.run("sh", "-ec", "\n".join(commands))

    def set_names(self, addresses: Mapping[str, str]) -> None:
        """Replaces this host's /etc/hosts."""
        names = {"localhost": "127.0.0.1", **addresses}
        self._hosts_file.write_text("".join(f"{names[name]} {name}\n" for name in names))

    def bytes_sent(self, interface: str = "eth0") -> int:
        return int(self.run("cat", f"/sys/class/net/{interface}/statistics/tx_bytes"))

    def shared_memory_in_use(self) -> int:
        """Counts files that have no name any more, too."""
        return int(self.run("df", "--block-size=1", "--output=used", "/dev/shm").split()[-1])

    def boot(self) -> None:
        """Starts the process that holds this host's namespaces, and plugs the host in."""
        cluster, layout = self._cluster, self._cluster.layout
        script = f"""
            hostname {self.name}
            mount -t sysfs sysfs /sys
            mount -t tmpfs -o size={layout.shm_bytes} shm /dev/shm
            mount --bind "$1" /etc/hosts
            mount --bind "$2" /etc/nsswitch.conf
            echo $$ is up
            exec sleep infinity"""
        files = [str(self._hosts_file), str(cluster.folder / "nsswitch.conf")]
        holder = cluster.start_at_switch(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script, "sh", *files]
        )
        try:
            holder.wait_for("is up")
        except Failed as failure:
            raise Unavailable(f"cannot make a host: {holder.output.strip()}") from failure
        self._pid = int(holder.output.split()[0])
        cores = sorted(os.sched_getaffinity(0))
        pin = f"taskset -c {cores[self._index % len(cores)]} " if layout.own_cores else ""
        enter = f"{pin}nsenter -t {self._pid} --net --uts --mount"
        self._entry.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
        self._entry.chmod(0o755)
        self._entry.with_name(self.address).symlink_to(self.name)
        self.run("ip", "link", "set", "dev", "lo", "up")
        self.add_interface("eth0", self.address)

    def port(self, interface: str = "eth0") -> str:
        """The switch's end of the link."""
        return f"{self.name}-{interface}"

    def add_interface(self, name: str, address: str) -> None:
        """Plugs it into the host's switch. The address is in a /24 network."""
        megabits, port = self._cluster.layout.megabits, self.port(name)
        self._cluster.configure_switches(
            f"ip link add name {port} type veth peer name {name} netns {self._pid}",
            f"ip link set dev {port} master {self.switch} up",
            *_limit(port, megabits),
        )
        self.configure(
            # Or any of the host's interfaces on that switch would answer for this address.
            "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore",
            f"ip link set dev {name} addrgenmode none",
            f"ip address add {address}/24 dev {name}",
            f"ip link set dev {name} up",
            *_limit(name, megabits),
        )


class Cluster:
    """Use in a `with` statement. Raises Unavailable without the right to make namespaces."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._processes: list[Process] = []
        with contextlib.ExitStack() as undo:
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
            self._environment = bare_environment(self.folder)
            self._start_first_process(undo)
            self._write_files()
            self._make_switches()
            self.hosts = [Host(self, index) for index in range(layout.hosts)]
            for host in self.hosts:
                host.set_names(self.addresses())
                host.boot()
            self._undo = undo.pop_all()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._undo.close()

    def addresses(self) -> dict[str, str]:
        return {host.name: host.address for host in self.hosts}

    def topology(self) -> str:
        """In the form of Slurm's topology.conf."""
        below: dict[str, list[str]] = {}
        for host in self.hosts:
            below.setdefault(host.switch, []).append(host.name)
        leaves = [f"SwitchName={name} Nodes={','.join(below[name])}\n" for name in below]
        return "".join(leaves) + f"SwitchName=spine Switches={','.join(below)}\n"

    def cut(self, host: Host) -> None:
        """The link stays up, so the host's packets vanish without an error."""
        self.configure_switches(f"ip link set dev {host.port()} nomaster")

    def cut_between(self, first: Host, second: Host) -> None:
        """Both must hang from one switch. They still reach all other hosts."""
        for host in (first, second):
            self.configure_switches(f"ip link set dev {host.port()} type bridge_slave isolated on")

    def heal(self, host: Host) -> None:
        """Undoes either kind of cut."""
        self.cut(host)
        self.configure_switches(f"ip link set dev {host.port()} master {host.switch}")

    def slow_between(self, first: Host, second: Host, megabits: int) -> None:
        """Limits only what these two send each other."""
        for sender, receiver in ((first, second), (second, first)):
            sender.configure(
                "tc qdisc replace dev eth0 root handle 1: htb",
                f"tc class add dev eth0 parent 1: classid 1:1 htb rate {megabits}mbit",
                "tc filter add dev eth0 parent 1: protocol ip u32"
                f" match ip dst {receiver.address} flowid 1:1",
            )

    def processes_of(self, program: Path) -> list[int]:
        """The ids, as we see them, of the processes in this cluster that run `program`."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # It has just ended, or is another user's.
                is_ours = (process / "ns/pid").readlink() == self._pid_namespace
                if is_ours and (process / "exe").samefile(program):
                    found.append(int(process.name))
        return found

    def start_at_switch(self, command: list[str], through: list[str] | None = None) -> Process:
        log = self.folder / f"{len(self._processes)}.log"
        entry = [*self._entry, *(through or [])]
        self._processes.append(Process(entry, command, self._environment, log))
        return self._processes[-1]

    def configure_switches(self, *commands: str) -> None:
        self.start_at_switch(["sh", "-ec", "\n".join(commands)]).succeed()

    def _start_first_process(self, undo: contextlib.ExitStack) -> None:
        for program in ("unshare", "nsenter", "ip", "tc"):
            find_program(program)
        is_root = os.geteuid() == 0
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--net"]
        # Ignoring SIGCHLD makes the kernel reap the orphans that it inherits.
        script = "echo up; exec env --ignore-signal=CHLD cat"
        first = subprocess.Popen(
            [*unshare, *([] if is_root else ["--map-root-user"]), "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        undo.callback(self._end_processes, first)
        assert first.stdout is not None
        if (greeting := first.stdout.readline().strip()) != "up":
            raise Unavailable(f"cannot make namespaces: {greeting}")
        namespaces = Path(f"/proc/{first.pid}/ns")
        self._pid_namespace = (namespaces / "pid_for_children").readlink()
        self._entry = [
            "nsenter",
            *([] if is_root else [f"--user={namespaces}/user", "--preserve-credentials"]),
            f"--pid={namespaces}/pid_for_children",
            f"--net={namespaces}/net",
            f"--mount={namespaces}/mnt",
        ]

    def _end_processes(self, first: "subprocess.Popen[str]") -> None:
        with first:
            assert first.stdin is not None
            first.stdin.close()
            for process in self._processes:
                process.reap()

    def _write_files(self) -> None:
        databases = ("passwd", "group", "hosts", "protocols", "services")
        (self.folder / "nsswitch.conf").write_text("".join(f"{d}: files\n" for d in databases))
        (self.folder / "enter").mkdir()
        # What launchers call in place of ssh. Like it, this hands on none of their variables.
        self.remote_shell = self.folder / "rsh"
        variables = shlex.join(f"{name}={value}" for name, value in self._environment.items())
        self.remote_shell.write_text(
            "#!/bin/sh\n"
            'while [ "${1#-}" != "$1" ]; do shift; done\n'
            f'enter={shlex.quote(str(self.folder))}/enter/"$1"\n'
            "shift\n"
            f'exec env -i {variables} "$enter" sh -c "$*"\n'
        )
        self.remote_shell.chmod(0o755)

    def _make_switches(self) -> None:
        commands = ["ip link add name spine up type bridge"]
        for index in range(self.layout.switches):
            commands += [
                f"ip link add name leaf{index} up type bridge",
                f"ip link add name rise{index} type veth peer name fall{index}",
                f"ip link set dev rise{index} master leaf{index} up",
                f"ip link set dev fall{index} master spine up",
                *_limit(f"rise{index}", self.layout.uplink_megabits),
                *_limit(f"fall{index}", self.layout.uplink_megabits),
            ]
        try:
            self.configure_switches(*commands)
        except Failed as failure:
            raise Unavailable(f"cannot make a switch: {failure}") from failure
