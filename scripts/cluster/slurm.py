"""Slurm on the hosts of a cluster. It reads none of the machine's settings and ends with it."""

import os
from pathlib import Path

from cluster.network import Cluster, Word
from cluster.process import Failed, Process, Unavailable, find_program, wait_until

CPUS_PER_NODE = 8  # Claimed, whatever the machine has.


class Slurm:
    def __init__(self, cluster: Cluster) -> None:
        """Returns once every node is ready for jobs."""
        for program in ("slurmctld", "slurmd", "srun", "munged"):
            find_program(program)
        if os.geteuid() != 0:
            raise Unavailable("Slurm's daemons need root")
        self._cluster = cluster
        self._folder = cluster.folder / "slurm"
        self._folder.mkdir()
        self._variables = {"SLURM_CONF": self._write_settings()}
        daemons = [self._start_munge(), self.start("slurmctld", "-D")]
        # A node that finds no controller waits seconds before it tries again.
        daemons[-1].wait_for("Running as primary controller")
        daemons += [host.start("slurmd", "-D", env=self._variables) for host in cluster.hosts]
        wait_until(lambda: not all(d.is_running() for d in daemons) or self._nodes_are_idle())
        if not self._nodes_are_idle():
            raise Failed("\n".join(["Slurm has not come up:", *map(str, daemons)]))

    def start(self, *command: Word, cwd: Path | None = None) -> Process:
        """Runs srun, sbatch or the like on the first host."""
        return self._cluster.hosts[0].start(*command, env=self._variables, cwd=cwd)

    def _nodes_are_idle(self) -> bool:
        states = self.start("sinfo", "--noheader", "--Node", "--format=%T")
        return states.wait() == 0 and states.output.split() == ["idle"] * len(self._cluster.hosts)

    def _start_munge(self) -> Process:
        key = self._folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(64))
        files = [f"--{kind}-file={self._folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        socket = self._folder / "munge.socket"
        munge = self.start("munged", "--foreground", "--force", f"--socket={socket}", *files)
        wait_until(lambda: socket.exists() or not munge.is_running())
        return munge

    def _write_settings(self) -> Path:
        folder, hosts = self._folder, self._cluster.hosts
        settings = {
            "ClusterName": "doppio",
            "SlurmctldHost": hosts[0].name,
            "AuthInfo": f"socket={folder}/munge.socket",
            "StateSaveLocation": folder,
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "%n.pid",
            "SlurmdSpoolDir": folder / "%n",
            "TmpFS": "/dev/shm",  # PMIx keeps files there, which hosts must not share.
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0",
            "SlurmdParameters": "config_overrides",
            "NodeName": f"{','.join(host.name for host in hosts)} CPUs={CPUS_PER_NODE}",
            "PartitionName": "all Nodes=ALL Default=YES",
        }
        # No control group is used, but slurmd fails if it has to find out their version.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        path = folder / "slurm.conf"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return path
