"""A job that loses a rank ends, says which, and leaves nothing behind."""

import os
import signal

from cluster.launchers import hydra, start_over_mpi, start_over_zeromq
from harness import CAFFE, ENDLESS, UNDER_WAY, ClusterTest, slow


class KilledRank(ClusterTest):
    """Rank 2 shares the second of two hosts with rank 3."""

    def setUp(self):
        super().setUp()
        self.cluster = self.make_cluster(2)

    def kill_a_rank(self, job):
        """Returns all that the job printed."""
        job[0].wait_for(UNDER_WAY)
        os.kill(self.pid_of(self.cluster, 2), signal.SIGKILL)
        for process in job:
            self.assertNotEqual(process.wait(), 0, process)
        self.assert_nothing_is_left(self.cluster)
        return "".join(process.output for process in job)

    def test_over_zeromq(self):
        job = start_over_zeromq(self.cluster, [2, 2], ENDLESS, self.folder)
        self.assert_names(self.kill_a_rank(job), r"error: .*rank 2\b.*host1")
        self.assertEqual([rank.wait() for rank in job], [1, 1, -signal.SIGKILL, 1])

    def test_under_caffe_launch(self):
        launch = [CAFFE, "launch", "--nnodes=2", "--nproc_per_node=2", "--master_addr=host0"]
        job = [
            host.start(*launch, f"--node_rank={node}", *ENDLESS[1:], cwd=self.folder)
            for node, host in enumerate(self.cluster.hosts)
        ]
        self.kill_a_rank(job)
        for terminal in job:
            self.assert_names(terminal.output, r"rank 2\b")

    @slow
    def test_under_open_mpi(self):
        job = self.need(start_over_mpi, self.cluster, [2, 2], ENDLESS, self.folder)
        self.assert_names(self.kill_a_rank(job), r"rank 2\b.*host1")

    @slow
    def test_under_hydra(self):
        """Hydra kills the other ranks at once, and itself names only the host."""
        launcher = self.need(hydra, self.cluster, [2, 2])
        job = [self.cluster.hosts[0].start(*launcher, *ENDLESS, cwd=self.folder)]
        self.assert_names(self.kill_a_rank(job), "RUNNING AT host1|error: .*host1")
