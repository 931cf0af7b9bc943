"""Only a job's own ranks get in."""

import shutil
import stat
import sys
from pathlib import Path

from cluster.launchers import (
    MASTER_PORT,
    find_torchrun,
    hydra,
    open_mpi,
    pytorch_variables,
    start_over_zeromq,
)
from cluster.process import wait_until
from cluster.usage import listeners, usage_of
from harness import CAFFE, ENDLESS, TRAIN, UNDER_WAY, ClusterTest, slow

STRAY = Path(__file__).with_name("stray.py")


class OneHostListensOnLoopback(ClusterTest):
    def setUp(self):
        super().setUp()
        self.cluster = self.make_cluster(1)
        (self.host,) = self.cluster.hosts

    def check(self, *launcher):
        self.host.start(*launcher, cwd=self.folder).wait_for(UNDER_WAY)
        self.assertGreaterEqual(len(self.cluster.processes_of(CAFFE)), 2)
        for address, port in listeners(self.host, CAFFE):
            self.assertRegex(address, r"^127\.|^\[::1\]$", f"port {port}")

    def test_caffe_launch(self):
        self.check(CAFFE, "launch", "--nproc_per_node=2", *ENDLESS[1:])
        self.assertTrue(listeners(self.host, CAFFE), "not even the master's port was seen")

    def test_open_mpi(self):
        self.check(*self.need(open_mpi, self.cluster, [2]), *ENDLESS)

    def test_hydra(self):
        self.check(*self.need(hydra, self.cluster, [2]), *ENDLESS)

    @slow
    def test_torchrun(self):
        torchrun = self.need(find_torchrun)
        self.check(torchrun, "--standalone", "--no-python", "--nproc-per-node=2", *ENDLESS)


class LauncherCarriesTheKey(ClusterTest):
    def test_no_key_file_is_made(self):
        cluster = self.make_cluster(2)
        for command in (
            [CAFFE, "launch", "--nproc_per_node=2", *TRAIN[1:]],
            [*self.need(open_mpi, cluster, [1, 1]), *TRAIN],
        ):
            self.assert_trained([cluster.hosts[0].start(*command, cwd=self.folder)], 2)
        self.assertFalse((cluster.folder / "config").exists())


class Strangers(ClusterTest):
    """The job has a rank on each of two hosts. Strangers come from a third."""

    def setUp(self):
        super().setUp()
        self.cluster = self.make_cluster(3)
        self.places = pytorch_variables(self.cluster, [1, 1])
        self.elsewhere = self.cluster.hosts[2]

    def start_rank(self, rank, *flags, host=None, **variables):
        own_host, usual = self.places[rank]
        return (host or own_host).start(*TRAIN, *flags, env={**usual, **variables}, cwd=self.folder)

    def start_master(self, *wrapper, **variables):
        """Returns once it listens."""
        host, usual = self.places[0]
        master = host.start(*wrapper, *TRAIN, env={**usual, **variables}, cwd=self.folder)
        wait_until(
            lambda: (host.address, MASTER_PORT) in listeners(host, CAFFE) or not master.is_running()
        )
        self.assertTrue(master.is_running(), master)
        return master

    def pester_every_port(self, master):
        """Only the master's port may answer."""
        before = usage_of(self.pid_of(self.cluster, 0))
        strays = [
            (port, host.start(sys.executable, STRAY, address, port))
            for host in self.cluster.hosts
            for address, port in listeners(host, CAFFE)
        ]
        self.assertTrue(strays)
        for port, stray in strays:
            stray.wait_for("done")
            self.assertEqual("refused" in stray.output, port != MASTER_PORT, port)
        self.assertTrue(master.is_running(), master)
        after = usage_of(self.pid_of(self.cluster, 0))
        self.assertLess(after.peak_bytes - before.peak_bytes, 16 << 20)

    def test_garbage_and_idle_connections_while_ranks_meet(self):
        master = self.start_master()
        self.pester_every_port(master)
        self.assert_trained([master, self.start_rank(1)], 2)

    def test_garbage_and_idle_connections_while_ranks_train(self):
        # AddressSanitizer would hold on to what each step frees, and that would count as growth.
        command = ["env", "ASAN_OPTIONS=quarantine_size_mb=1", *ENDLESS]
        job = start_over_zeromq(self.cluster, [1, 1], command, self.folder)
        job[0].wait_for(UNDER_WAY)
        self.pester_every_port(job[0])
        self.assert_goes_on(job)

    @slow
    def test_idle_connections_outnumber_the_masters_descriptors(self):
        master = self.start_master("prlimit", "--nofile=200")
        self.pester_every_port(master)
        self.assert_trained([master, self.start_rank(1)], 2)

    def test_rank_of_a_job_of_another_size(self):
        master = self.start_master()
        stranger = self.start_rank(1, "--connect_timeout=5", host=self.elsewhere, WORLD_SIZE=3)
        self.assert_refused(stranger, MASTER_PORT)
        self.assert_trained([master, self.start_rank(1)], 2)

    def test_host_without_the_users_key_is_told_what_to_copy(self):
        master = self.start_master()
        key = self.cluster.folder / "config/doppio/job.key"
        self.assertEqual(stat.S_IMODE(key.stat().st_mode), 0o600)
        config = self.folder / "other_config"
        copy = config / "doppio/job.key"

        def knock():
            return self.start_rank(1, host=self.elsewhere, XDG_CONFIG_HOME=config)

        self.assert_refused(knock(), "host2 has no key", f"copy .* to {copy}")
        copy.parent.mkdir(parents=True)
        copy.touch(0o600)
        copy.write_text("the key of another user\n")
        self.assert_refused(knock(), f"its key is not that in {copy}")
        master.wait_for(f"need a copy of {key}")
        shutil.copy(key, copy)
        log = self.assert_trained([master, knock()], 2)
        self.assertNotIn(key.read_text().strip(), log)

    @slow
    def test_stray_that_holds_a_ranks_place_does_not_keep_it_out(self):
        self.places = pytorch_variables(self.cluster, [1, 2])
        master = self.start_master()
        stray = self.start_rank(1, "--set=base_lr: 1", host=self.elsewhere)
        master.wait_for("Waiting for rank 2 ")
        own = self.start_rank(1)
        own.wait_for("already has a rank 1")
        last = self.start_rank(2)
        self.assert_refused(stray, "base_lr")
        self.assert_trained([master, own, last], 3)

    def test_strays_of_the_same_user(self):
        master = self.start_master()
        other_run = self.start_rank(1, '--set=snapshot_prefix: "other"', host=self.elsewhere)
        self.assert_refused(other_run, "snapshot_prefix")
        mistyped = self.start_rank(1, "--set=base_lr: fast", host=self.elsewhere)
        self.assert_refused(mistyped, "base_lr")
        self.assert_trained([master, self.start_rank(1)], 2)

    def test_wrong_or_missing_token(self):
        token = "a3f1-the-right-one"
        master = self.start_master(DOPPIO_JOB_TOKEN=token)
        for variables in ({"DOPPIO_JOB_TOKEN": token[:-1]}, {}):
            stranger = self.start_rank(1, "--connect_timeout=5", host=self.elsewhere, **variables)
            self.assert_refused(stranger, "DOPPIO_JOB_TOKEN")
            self.assertNotIn(token[:-1], stranger.output)
        log = self.assert_trained([master, self.start_rank(1, DOPPIO_JOB_TOKEN=token)], 2)
        self.assertNotIn(token, log)

    @slow
    def test_rank_with_a_token_does_not_join_a_job_without(self):
        master = self.start_master()
        flags = ["--connect_timeout=5"]
        stranger = self.start_rank(1, *flags, host=self.elsewhere, DOPPIO_JOB_TOKEN="mine")
        self.assert_refused(stranger, "DOPPIO_JOB_TOKEN")
        self.assert_trained([master, self.start_rank(1)], 2)
