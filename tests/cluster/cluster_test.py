"""The test cluster itself, on which all the other tests rely."""

import signal
import subprocess
import sys
from pathlib import Path

from cluster.process import wait_until
from harness import CAFFE, ENDLESS, TOLERANCE, TRAIN, UNDER_WAY, ClusterTest, slow

LISTEN = """
import socket
server = socket.create_server(("", 7000))
print("listening", flush=True)
while True:
    server.accept()[0].close()
"""
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], 7000), timeout=2)"
HOLD_A_CLUSTER = """
from cluster.network import Cluster, Layout
cluster = Cluster(Layout())
cluster.hosts[0].start("tail", "-f", "/dev/null")
while not (found := cluster.processes_of("/usr/bin/tail")):
    pass
print(*found, flush=True)
input()
"""


class Harness(ClusterTest):
    def test_hosts_are_apart_and_no_route_leads_out(self):
        first, second = self.make_cluster(2).hosts
        first.run("touch", "/dev/shm/mark")
        self.assertEqual(second.run("ls", "/dev/shm"), "")
        self.assertEqual(second.run("uname", "-n"), "host1\n")
        self.assertEqual(second.run("getent", "hosts", "host0").split(), [first.address, "host0"])
        self.assertRegex(first.run("ip", "route"), r"\A10\.90\.0\.0/24 dev eth0 [^\n]*\n\Z")

    def test_weights_tell_three_shards_from_four(self):
        self.run_alone(*TRAIN, "--set=iter_size: 3")
        self.assertGreater(self.error_of(self.snapshot, 4), 100 * TOLERANCE)

    def test_closing_ends_only_its_own_processes(self):
        clusters = [self.make_cluster(1), self.make_cluster(1)]
        jobs = [
            cluster.hosts[0].start(
                *ENDLESS[:-1], f"{ENDLESS[-1]} snapshot_after_train: false", cwd=self.folder
            )
            for cluster in clusters
        ]
        for job in jobs:
            job.wait_for(UNDER_WAY)
        (pid,) = clusters[0].processes_of(CAFFE)
        clusters[0].close()
        self.assertFalse(Path(f"/proc/{pid}").exists())
        self.assertTrue(jobs[1].is_running())

    def test_cluster_goes_when_its_owner_is_killed(self):
        self.make_cluster(1)
        with subprocess.Popen(
            [sys.executable, "-B", "-c", HOLD_A_CLUSTER],
            env={"PYTHONPATH": ":".join(sys.path), "TMPDIR": str(self.folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as owner:
            process = Path("/proc", str(int(owner.stdout.readline())))
            self.assertTrue(process.exists())
            owner.send_signal(signal.SIGKILL)
        self.assertTrue(wait_until(lambda: not process.exists()))

    @slow
    def test_cuts_and_healing(self):
        cluster = self.make_cluster(4, switches=2)
        a, b, c, _ = cluster.hosts
        c.start(sys.executable, "-c", LISTEN).wait_for("listening")

        def who_reaches_c():
            tries = [host.start(sys.executable, "-c", CONNECT, c.address) for host in (a, b)]
            return [attempt.wait() == 0 for attempt in tries]

        self.assertEqual(who_reaches_c(), [True, True])
        cluster.cut_between(a, c)
        self.assertEqual(who_reaches_c(), [False, True])
        cluster.cut(c)
        self.assertEqual(who_reaches_c(), [False, False])
        cluster.heal(c)
        self.assertEqual(who_reaches_c(), [True, True])
