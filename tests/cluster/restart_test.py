"""A job that fails is started again, and ends as if it had not."""

import os
import signal
import time
from pathlib import Path

from cluster.process import wait_until
from cluster.slurm import Slurm
from cluster.weights import read_weights
from harness import CAFFE, SLOW_DISK, TRAIN, ClusterTest, slow

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/cluster"
ENDLESS_FIELDS = "max_iter: 1000000000 display: 10 test_interval: 1000000000 snapshot_keep: 2"
ENDLESS_FLAGS = ["--solver=solver.prototxt", f"--set={ENDLESS_FIELDS} snapshot: 20"]


class RestartCase(ClusterTest):
    def newest_snapshot(self):
        states = self.folder.glob("trained_iter_*.solverstate")
        return max((int(state.stem.rsplit("_", 1)[1]) for state in states), default=0)

    def await_snapshot(self, log):
        """Waits for one that is newer than any so far."""
        before = self.newest_snapshot()
        self.assertTrue(wait_until(lambda: self.newest_snapshot() > before), log)

    def assert_as_unbroken(self, ranks):
        last = self.newest_snapshot()
        fields = f'max_iter: {last} test_interval: 1000000000 snapshot_prefix: "unbroken"'
        self.run_alone(CAFFE, "launch", f"--nproc_per_node={ranks}", *TRAIN[1:], f"--set={fields}")
        got, wanted = (self.folder / f"{n}_iter_{last}.caffemodel" for n in ("trained", "unbroken"))
        self.assertTrue(read_weights(got) == read_weights(wanted))


class Restart(RestartCase):
    """Two ranks, which add in the same order wherever they run."""

    def launch(self, nodes, *flags):
        self.cluster = self.make_cluster(nodes)
        launch = [CAFFE, "launch", f"--nnodes={nodes}", f"--nproc_per_node={2 // nodes}"]
        launch += ["--master_addr=host0", *flags]
        job = [
            host.start(*launch, f"--node_rank={node}", "train", *ENDLESS_FLAGS, cwd=self.folder)
            for node, host in enumerate(self.cluster.hosts)
        ]
        self.await_snapshot(job[0])
        return job

    def harm(self, job, rank, sent):
        """Returns once the job trains again."""
        starts = job[0].output.count("Solving")
        os.kill(self.pid_of(self.cluster, rank), sent)
        wait_until(lambda: job[0].output.count("Solving") > starts or not job[0].is_running())
        self.assertTrue(all(node.is_running() for node in job), "\n".join(map(str, job)))
        self.await_snapshot(job[0])

    def stop(self, job):
        """Returns how often each launcher had restarted."""
        os.kill(self.pid_of(self.cluster, 1), signal.SIGTERM)
        for node in job:
            self.assertEqual(node.wait(), 128 + signal.SIGTERM, node)
        self.assertEqual(job[0].output.count("Iteration 0,"), 1, job[0])
        self.assert_as_unbroken(2)
        return [node.output.count("Restarting the job") for node in job]

    def test_one_node(self):
        job = self.launch(1, "--max_restarts=2")
        self.harm(job, 1, signal.SIGKILL)
        self.harm(job, 0, signal.SIGKILL)
        self.assertEqual(self.stop(job), [2])

    def test_two_nodes_of_which_one_freezes(self):
        job = self.launch(2, "--max_restarts=2", "--timeout=1")
        self.harm(job, 0, signal.SIGKILL)
        self.harm(job, 1, signal.SIGSTOP)
        self.assertEqual(self.stop(job), [2, 2])
        self.assert_names(job[1].output, "rank 1 stood still and had to be killed")

    def test_a_worker_waits_for_the_old_master_to_end(self):
        # The first sync is that of rank 0's parting snapshot, during which it holds its port.
        self.cluster = self.make_cluster(2)
        launch = [CAFFE, "launch", "--nnodes=2", "--master_addr=host0", "--max_restarts=1"]
        train = ["train", "--solver=solver.prototxt", f"--set={ENDLESS_FIELDS}"]
        job = [
            host.start(*launch, f"--node_rank={node}", *train, env=SLOW_DISK, cwd=self.folder)
            for node, host in enumerate(self.cluster.hosts)
        ]
        job[0].wait_for("Iteration 10,")
        os.kill(self.pid_of(self.cluster, 1), signal.SIGKILL)
        wait_until(lambda: job[0].output.count("Solving") == 2 or not job[1].is_running())
        self.assertTrue(job[1].is_running(), job[1])
        self.assert_goes_on(job)


class SlurmExample(RestartCase):
    @slow
    def test_restarts_after_a_failure_and_is_requeued_before_its_time_ends(self):
        cluster = self.make_cluster(2)
        slurm = self.need(Slurm, cluster)
        sbatch = ["env", f"CAFFE={CAFFE}", "sbatch", "--parsable", "--output=log"]
        sbatch += ["--ntasks-per-node=1", "--cpus-per-task=1", EXAMPLES / "train.sbatch"]
        number = slurm.start(*sbatch, *ENDLESS_FLAGS, cwd=self.folder).succeed().strip()
        log = self.folder / "log"

        def await_start(count):
            wait_until(lambda: log.exists() and log.read_text().count("Solving") == count)
            self.assertEqual(log.read_text().count("Solving"), count, log.read_text()[-3000:])
            self.await_snapshot(log)

        await_start(1)
        os.kill(cluster.processes_of(CAFFE)[-1], signal.SIGKILL)
        await_start(2)
        slurm.start("scancel", "--batch", "--signal=USR1", number).succeed()

        def state():
            return slurm.start("squeue", "--noheader", "--format=%T").succeed().strip()

        self.assertTrue(wait_until(lambda: state() == "PENDING"), log.read_text()[-3000:])
        # Slurm would wait two minutes. A start in the second of the requeue fails at launch.
        time.sleep(2)
        slurm.start("scontrol", "update", f"JobId={number}", "StartTime=now").succeed()
        await_start(3)
        slurm.start("scancel", number).succeed()
        self.assertTrue(wait_until(lambda: not state()))
        self.assertEqual(log.read_text().count("Iteration 0,"), 1)
        self.assertEqual(log.read_text().count("Solving"), 3)
        self.assert_as_unbroken(2)
