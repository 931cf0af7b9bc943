"""Every way to add gradients, on hosts with different numbers of ranks."""

import re

from cluster.launchers import start_over_mpi, start_over_zeromq
from harness import CAFFE, TEST_BATCHES, TOLERANCE, TRAIN, ClusterTest, slow

RANKS = [2, 1, 3]
METHODS = ("auto", "root", "allreduce", "ring", "hierarchical")


class ReducerCases:
    """A subclass says how ranks start."""

    def start(self, cluster, ranks, *flags):
        return self.need(self.starter, cluster, ranks, [*TRAIN, *flags], self.folder)

    def check_methods(self, cluster, ranks, *flags):
        for method in METHODS:
            with self.subTest(method):
                job = self.start(cluster, ranks, f"--reduce={method}", *flags)
                self.assert_ranks_agree(self.finish(job))
                self.assert_trained(job, sum(ranks))

    def assert_ranks_agree(self, log):
        """Each rank scores some test batches with its own weights; rank 0 writes the snapshot."""
        flags = ["--model=net.prototxt", f"--weights={self.snapshot}"]
        scoring = self.run_alone(CAFFE, "test", *flags, f"--iterations={TEST_BATCHES}")
        (by_all,) = re.findall(r"Test net output #0: loss = (\S+)", log)
        (by_first,) = re.findall(r"\] Loss: (\S+)", scoring)
        self.assertAlmostEqual(float(by_all), float(by_first), delta=2e-5)

    def compress(self, method, *flags):
        """Returns how far the weights lie from the exact ones."""
        job = self.start(self.make_cluster(len(RANKS)), RANKS, f"--compress={method}", *flags)
        self.assert_ranks_agree(self.finish(job))
        return self.error_of(self.snapshot, sum(RANKS))

    def test_every_method(self):
        self.check_methods(self.make_cluster(len(RANKS)), RANKS)

    @slow
    def test_every_method_with_small_buckets(self):
        self.check_methods(self.make_cluster(len(RANKS)), RANKS, "--bucket_bytes=4100")

    @slow
    def test_every_method_on_a_planned_route(self):
        cluster = self.make_cluster(5, switches=2)
        (self.folder / "topology.conf").write_text(cluster.topology())
        self.check_methods(cluster, [1, 2, 1, 1, 2], "--topology=topology.conf")

    @slow
    def test_iter_size_on_each_rank(self):
        job = self.start(self.make_cluster(len(RANKS)), RANKS, "--set=iter_size: 2")
        self.assert_trained(job, 2 * sum(RANKS))

    def test_bf16_is_close(self):
        self.assertTrue(TOLERANCE < (error := self.compress("bf16")) < 0.02, error)

    def test_powersgd_goes_the_right_way(self):
        # Weights that went nowhere would give about 1.
        self.assertTrue(TOLERANCE < (error := self.compress("powersgd")) < 0.8, error)

    def test_powersgd_resumes_to_the_same_bits(self):
        cluster = self.make_cluster(len(RANKS))
        self.finish(self.start(cluster, RANKS, "--compress=powersgd", "--set=snapshot: 2"))
        whole = self.snapshot.read_bytes()
        self.snapshot.unlink()
        (state,) = self.folder.glob("*_iter_2.solverstate")
        self.finish(self.start(cluster, RANKS, "--compress=powersgd", f"--snapshot={state}"))
        self.assertEqual(self.snapshot.read_bytes(), whole)

    @slow
    def test_compression_with_small_buckets(self):
        flags = ("--reduce=hierarchical", "--bucket_bytes=50000")
        self.assertLess(self.compress("bf16", *flags), 0.02)
        self.assertLess(self.compress("powersgd", *flags), 0.8)

    @slow
    def test_nothing_is_compressed_within_a_host(self):
        cluster = self.make_cluster(1)
        for method in ("bf16", "powersgd"):
            with self.subTest(method):
                self.assert_trained(self.start(cluster, [3], f"--compress={method}"), 3)


class ReduceOverZeroMq(ReducerCases, ClusterTest):
    starter = staticmethod(start_over_zeromq)


class ReduceOverMpi(ReducerCases, ClusterTest):
    starter = staticmethod(start_over_mpi)
