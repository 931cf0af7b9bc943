"""A rank that is dead, frozen or stuck ends its job and is named. One that is slow does not."""

import os
import signal
import time

from cluster.launchers import hydra, pytorch_variables, start_over_mpi, start_over_zeromq
from cluster.process import wait_until
from harness import ENDLESS, SLOW_DISK, TOOLS, TRAIN, UNDER_WAY, ClusterTest, slow

BATCH = 8
IMAGES = 40 * BATCH
IMAGE = b"P5 2 2 255\n\1\2\3\4"
LISTED_NET = f"""
layer {{ name: "data" type: "ImageData" top: "data" top: "label"
  image_data_param {{ source: "list%#" batch_size: {BATCH} }} }}
layer {{ name: "score" type: "InnerProduct" bottom: "data" top: "score"
  inner_product_param {{ num_output: 2 }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
"""
ON_LISTS = [*TRAIN, "--set=max_iter: 30 test_iter: [] test_interval: 0", "--timeout=1"]


class LivenessCases:
    """Four ranks on one host, with no launcher that would end them."""

    flags = []
    variables = {}

    def setUp(self):
        super().setUp()
        self.cluster = self.make_cluster(1)

    def start(self, command, on_rank_0=None):
        job = []
        for host, variables in pytorch_variables(self.cluster, [4]):
            env = {**variables, **self.variables, **(on_rank_0 if on_rank_0 and not job else {})}
            job.append(host.start(*command, *self.flags, env=env, cwd=self.folder))
        return job

    def write_lists(self, pipes=()):
        """Rank 2's images at those positions are pipes. Returns their paths."""
        (self.folder / "net.prototxt").write_text(LISTED_NET)
        (self.folder / "image").write_bytes(IMAGE)
        for position in pipes:
            os.mkfifo(self.folder / f"pipe{position}")
        for rank in range(4):
            names = [f"pipe{i}" if rank == 2 and i in pipes else "image" for i in range(IMAGES)]
            (self.folder / f"list{rank}").write_text("".join(f"{name} 0\n" for name in names))
        return [self.folder / f"pipe{position}" for position in pipes]

    def open_for_its_reader(self, pipe, job):
        descriptors = []

        def has_reader():
            try:
                descriptors.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
            except OSError:
                return not job[0].is_running()
            return True

        wait_until(has_reader)
        self.assertTrue(descriptors, job[0])
        return os.fdopen(descriptors[0], "wb")

    def assert_blames_rank_2(self, job, deed):
        for rank in (0, 1, 3):
            self.assertEqual(job[rank].wait(), 1, job[rank])
        self.assert_names(job[0].output, f"error: rank 2 on host0 {deed}")
        self.assertNotRegex("".join(rank.output for rank in job), "error: (?!rank 2 on host0)")

    def test_killed(self):
        job = self.start(ENDLESS)
        job[0].wait_for(UNDER_WAY)
        os.kill(self.pid_of(self.cluster, 2), signal.SIGKILL)
        self.assert_blames_rank_2(job, r"does not answer at iteration \d+: its process has ended")

    def test_frozen(self):
        job = self.start([*ENDLESS, "--timeout=1"])
        job[0].wait_for(UNDER_WAY)
        frozen = self.pid_of(self.cluster, 2)
        os.kill(frozen, signal.SIGSTOP)
        job[0].wait_for("error: ")
        for rank in (0, 1, 3):
            job[rank].wait()
        job[2].wake(frozen)
        self.assertEqual(job[2].wait(), 1, job[2])
        self.assert_blames_rank_2(job, r"does not answer at iteration \d+: it has been silent")

    def test_stuck_on_data_that_never_comes(self):
        self.write_lists(pipes=[20 * BATCH])
        job = self.start(ON_LISTS)
        self.assert_blames_rank_2(job, "is stuck at iteration 20: it has been waiting for data")
        self.assertEqual(job[2].wait(), 1, job[2])

    def test_a_batch_that_takes_longer_than_the_timeout(self):
        pipes = self.write_lists(pipes=range(20 * BATCH, 21 * BATCH))
        job = self.start(ON_LISTS)
        for pipe in pipes:
            with self.open_for_its_reader(pipe, job) as image:
                time.sleep(0.25)
                image.write(IMAGE)
        self.finish(job)

    def test_rank_0_opens_its_data_and_snapshots_for_longer_than_the_timeout(self):
        self.write_lists()
        listing = self.folder / "list0"
        lines = listing.read_bytes()
        listing.unlink()
        os.mkfifo(listing)
        job = self.start(ON_LISTS, on_rank_0=SLOW_DISK)
        with self.open_for_its_reader(listing, job) as pipe:
            time.sleep(2)
            pipe.write(lines)
        log = self.finish(job)
        self.assert_names(log, "Rank 0 .* starting up for", "Rank 0 .* writing a snapshot for")

    def test_a_short_freeze_draws_a_warning_and_is_survived(self):
        job = self.start([*ENDLESS, "--timeout=6"])
        job[0].wait_for(UNDER_WAY)
        frozen = self.pid_of(self.cluster, 2)
        os.kill(frozen, signal.SIGSTOP)
        job[0].wait_for("Rank 2 on host0 has been silent")
        job[2].wake(frozen)
        job[0].wait_for("Rank 2 on host0 answers again")
        self.assert_goes_on(job)


class Liveness(LivenessCases, ClusterTest):
    pass


class LivenessOnSimulatedGpu(LivenessCases, ClusterTest):
    """The others wait for their streams, in NCCL's all-reduce."""

    flags = ["--gpu=all", "--reduce=nccl"]
    variables = {"DOPPIO_MODULE_DIR": TOOLS.parent / "tests/sim", "DOPPIO_SIM_GPUS": 4}

    def setUp(self):
        if not self.variables["DOPPIO_MODULE_DIR"].is_dir():
            self.skipTest("this build has no simulated GPU")
        super().setUp()


class Outage(ClusterTest):
    def survive(self, start):
        cluster = self.make_cluster(2)
        job = self.need(start, cluster, [1, 1], ENDLESS, self.folder)
        job[0].wait_for(UNDER_WAY)
        cluster.cut(cluster.hosts[1])
        time.sleep(1)
        cluster.heal(cluster.hosts[1])
        self.assert_goes_on(job)

    def test_a_short_cut_is_survived_over_zeromq(self):
        self.survive(start_over_zeromq)

    @slow
    def test_a_short_cut_is_survived_over_mpi(self):
        self.survive(start_over_mpi)

    @slow
    def test_a_lasting_cut_ends_hydra(self):
        cluster = self.make_cluster(2)
        launcher = self.need(hydra, cluster, [1, 1])
        job = cluster.hosts[0].start(*launcher, *ENDLESS, "--timeout=2", cwd=self.folder)
        job.wait_for(UNDER_WAY)
        cluster.cut(cluster.hosts[1])
        self.assertNotEqual(job.wait(), 0, job)
        self.assert_names(job.output, "error: rank 1 on host1 does not answer")
