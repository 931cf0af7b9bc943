"""The memory that the ranks of a host share."""

import os
import signal

from cluster.launchers import start_over_mpi, start_over_zeromq
from harness import CAFFE, ENDLESS, GRADIENT_BYTES, TRAIN, UNDER_WAY, ClusterTest, slow


class SharedMemory(ClusterTest):
    def test_nothing_is_left_when_all_ranks_are_killed(self):
        cluster = self.make_cluster(1)
        start_over_zeromq(cluster, [3], ENDLESS, self.folder)[0].wait_for(UNDER_WAY)
        ranks = cluster.processes_of(CAFFE)
        # Stopped first, so that none can tidy up after another.
        for ending in (signal.SIGSTOP, signal.SIGKILL):
            for pid in ranks:
                os.kill(pid, ending)
        self.assert_nothing_is_left(cluster)

    def test_ranks_of_one_host_send_no_gradients_through_sockets(self):
        cluster = self.make_cluster(1)
        self.assert_trained(start_over_zeromq(cluster, [3], TRAIN, self.folder), 3)
        # The first weights may travel that way.
        self.assertLess(cluster.hosts[0].bytes_sent("lo"), 3 * GRADIENT_BYTES)

    def train(self, start, shm_bytes):
        cluster = self.make_cluster(2, shm_bytes=shm_bytes)
        self.assert_trained(self.need(start, cluster, [3, 2], TRAIN, self.folder), 5)

    def test_tiny_over_zeromq(self):
        self.train(start_over_zeromq, shm_bytes=64 << 10)

    @slow
    def test_tiny_over_mpi(self):
        self.train(start_over_mpi, shm_bytes=64 << 10)

    @slow
    def test_gradients_outgrow_dockers_default(self):
        net = self.folder / "net.prototxt"
        net.write_text(net.read_text().replace("num_output: 129", "num_output: 12000"))  # 28 MB.
        for start in (start_over_zeromq, start_over_mpi):
            with self.subTest(start.__name__):
                self.train(start, shm_bytes=64 << 20)
