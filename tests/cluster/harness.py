"""What the cluster tests share: a small training job, and assertions on how jobs end."""

import os
import random
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from cluster.network import Cluster, Layout
from cluster.process import Unavailable, wait_until
from cluster.usage import rank_of
from cluster.weights import read_weights, training_error

TOOLS = Path(os.environ["DOPPIO_TOOLS"])
CAFFE = TOOLS / "caffe"
STEPS = 6
SIDE = 14
CLASSES = 4
TEST_BATCHES = 7
GRADIENT_BYTES = 300_000  # About.
# Adding in another order gives about 1e-6, and one shard more or less about 0.3.
TOLERANCE = 1e-4

# Shuffling, Dropout and BatchNorm all show it if a rank takes another's place. No layer has a kink
# at which a last bit could change the result much.
NET = f"""name: "small"
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }}
  transform_param {{ scale: 0.01 mean_value: 128 }}
  data_param {{ source: "lmdb" backend: LMDB batch_size: 4 shuffle: true }} }}
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
  transform_param {{ scale: 0.01 mean_value: 128 }}
  data_param {{ source: "lmdb" backend: LMDB batch_size: 4 }} }}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param {{ num_output: 4 kernel_size: 3 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv"
  batch_norm_param {{ moving_average_fraction: 0 }} }}
layer {{ name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param {{ num_output: 129 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "tanh" type: "TanH" bottom: "fc" top: "fc" }}
layer {{ name: "drop" type: "Dropout" bottom: "fc" top: "dropped" }}
layer {{ name: "score" type: "InnerProduct" bottom: "dropped" top: "score"
  inner_product_param {{ num_output: {CLASSES} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
"""

SOLVER = f"""net: "net.prototxt"
base_lr: 0.02
lr_policy: "fixed"
momentum: 0.9
max_iter: {STEPS}
# Not a divisor of max_iter, or one more pass would move BatchNorm after the snapshot.
display: {STEPS - 1}
test_iter: {TEST_BATCHES}
test_interval: {STEPS}
test_initialization: false
random_seed: 7
snapshot_prefix: "trained"
"""

TRAIN = [CAFFE, "train", "--solver=solver.prototxt"]
# Runs until the cluster goes. Its log has UNDER_WAY once the ranks have trained together.
ENDLESS = [*TRAIN, "--set=max_iter: 1000000000 display: 20 test_interval: 1000000000"]
UNDER_WAY = "Iteration 20,"
# Variables with which a rank's first snapshot takes three seconds.
SLOW_DISK = {
    "LD_PRELOAD": TOOLS.parent / "tests/cluster/libslow_disk.so",
    "ASAN_OPTIONS": "verify_asan_link_order=0",
}


def slow(test):
    """Keeps a case out of CTest. `scripts/full_check.sh launchers` runs it."""
    test.is_slow = True
    return test


class ClusterTest(unittest.TestCase):
    """`self.folder` holds solver.prototxt, net.prototxt and a store."""

    def is_slow(self):
        return hasattr(getattr(self, self._testMethodName), "is_slow")

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="job-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.snapshot = self.folder / f"trained_iter_{STEPS}.caffemodel"
        self._references = {}
        (self.folder / "net.prototxt").write_text(NET)
        (self.folder / "solver.prototxt").write_text(SOLVER)
        noise, records = random.Random(1), 101
        images = struct.pack(">4I", 0x803, records, SIDE, SIDE) + noise.randbytes(records * SIDE**2)
        labels = struct.pack(">2I", 0x801, records) + bytes(i % CLASSES for i in range(records))
        (self.folder / "images").write_bytes(images)
        (self.folder / "labels").write_bytes(labels)
        self.run_alone(TOOLS / "convert_mnist_data", "images", "labels", "lmdb")

    def need(self, make, *arguments):
        """Skips the test if this machine cannot give what `make` returns."""
        try:
            return make(*arguments)
        except Unavailable as reason:
            self.skipTest(str(reason))

    def make_cluster(self, hosts, **layout):
        cluster = self.need(Cluster, Layout(hosts, **layout))
        self.addCleanup(cluster.close)
        return cluster

    def run_alone(self, *command):
        """Runs one process, outside any cluster and launcher, and returns its output."""
        kept = {k: v for k, v in os.environ.items() if k.endswith(("PATH", "SAN_OPTIONS"))}
        result = subprocess.run(
            command,
            cwd=self.folder,
            env={**kept, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(result.returncode, 0, result.stdout)
        return result.stdout

    def error_of(self, snapshot, shards):
        """Against one process with that iter_size, as a share of what training changed."""
        if shards not in self._references:
            fields = f'iter_size: {shards} snapshot: 1 snapshot_prefix: "alone"'
            self.run_alone(*TRAIN, f"--set={fields}")
            self._references[shards] = [
                read_weights(self.folder / f"alone_iter_{step}.caffemodel") for step in (STEPS, 1)
            ]
        return training_error(read_weights(snapshot), *self._references[shards])

    def finish(self, processes):
        """Waits until all have succeeded, and returns their output."""
        wait_until(
            lambda: (
                all(not p.is_running() for p in processes)
                or any(not p.is_running() and p.wait() != 0 for p in processes)
            )
        )
        if any(p.is_running() or p.wait() != 0 for p in processes):
            self.fail("\n".join(["the job failed or hangs:", *map(str, processes)]))
        return "".join(p.output for p in processes)

    def assert_trained(self, processes, ranks, snapshot=None):
        """They form one job that reaches the weights of one process. Returns their output."""
        log = self.finish(processes)
        snapshot = snapshot or self.snapshot
        self.assertTrue(snapshot.exists(), log)
        self.assertLess(self.error_of(snapshot, ranks), TOLERANCE, log)
        snapshot.unlink()
        return log

    def assert_introduces(self, log, launcher, ranks, hosts):
        """The log begins by naming the launcher and the layout, and only one rank writes it."""
        self.assertEqual(log.count("Optimization Done"), 1, log)
        first_lines = "\n".join(re.findall(r"\bI\d{4} .*?\] (.*)", log)[:5])
        self.assert_names(first_lines, launcher, rf"\b{ranks} ranks\b", rf"\b{hosts} hosts?\b")

    def assert_names(self, text, *facts):
        """Each fact is a regular expression."""
        for fact in facts:
            self.assertTrue(re.search(str(fact), text), f"{fact} is not named in:\n{text}")

    def assert_refused(self, process, *facts):
        self.assertEqual(process.wait(), 1, process)
        self.assertIn("error: ", process.output, process)
        # Log lines are left out, since their times and ids would match many a number.
        self.assert_names(re.sub(r"(?m)^[IW]\d{4} .*$", "", process.output), "fix: ", *facts)
        self.assertNotIn("Iteration", process.output)

    def assert_goes_on(self, processes):
        """For an endless job, whose first process has the log."""
        steps = processes[0].output.count("Iteration")
        wait_until(
            lambda: (
                processes[0].output.count("Iteration") > steps + 10
                or not all(process.is_running() for process in processes)
            )
        )
        for process in processes:
            self.assertTrue(process.is_running(), process)
        self.assertGreater(processes[0].output.count("Iteration"), steps + 10, processes[0])

    def pid_of(self, cluster, rank):
        for pid in cluster.processes_of(CAFFE):
            if rank_of(pid) == rank:
                return pid
        self.fail(f"rank {rank} does not run")

    def assert_nothing_is_left(self, cluster):
        """No rank runs, and no host has anything in /dev/shm."""
        self.assertTrue(wait_until(lambda: not cluster.processes_of(CAFFE)), "a rank still runs")
        for host in cluster.hosts:
            self.assertEqual(host.run("ls", "-A", "/dev/shm"), "", host.name)
            self.assertEqual(host.shared_memory_in_use(), 0, host.name)
