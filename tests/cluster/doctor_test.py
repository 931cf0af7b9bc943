"""`caffe doctor` on healthy and on damaged networks."""

from cluster.launchers import hydra, start_over_mpi, start_over_zeromq
from harness import CAFFE, ClusterTest, slow

DOCTOR = [CAFFE, "doctor"]


class Doctor(ClusterTest):
    def assert_healthy(self, cluster, job):
        report = self.finish(job)
        self.assertIn("net health status: Success", job[0].output)
        self.assertNotIn("Fault", report)
        self.assert_names(report, "eth0", *cluster.addresses(), *cluster.addresses().values())

    def assert_fault(self, job, *facts):
        """The error names the second and third host, and no other."""
        for process in job:
            self.assertEqual(process.wait(), 1, process)
        self.assertIn("net health status: Fault", job[0].output, job[0])
        verdict = "".join(process.output.partition("error: ")[2] for process in job)
        self.assert_names(verdict, "host1.*host2|host2.*host1", *facts)
        self.assertNotRegex(verdict, "host[03]")

    def test_healthy_over_zeromq(self):
        cluster = self.make_cluster(2)
        self.assert_healthy(cluster, start_over_zeromq(cluster, [2, 1], DOCTOR, self.folder))

    @slow
    def test_healthy_over_mpi(self):
        cluster = self.make_cluster(3, megabits=500)
        job = self.need(start_over_mpi, cluster, [1, 2, 1], DOCTOR, self.folder)
        self.assert_healthy(cluster, job)

    @slow
    def test_healthy_under_hydra(self):
        cluster = self.make_cluster(2)
        job = cluster.hosts[0].start(*self.need(hydra, cluster, [1, 1]), *DOCTOR)
        self.assert_healthy(cluster, [job])

    def check_cut_pair(self, start):
        cluster = self.make_cluster(4)
        cluster.cut_between(*cluster.hosts[1:3])
        command = [*DOCTOR, "--connect_timeout=10"]
        self.assert_fault(self.need(start, cluster, [1, 1, 1, 1], command, self.folder))

    @slow
    def test_cut_pair_over_zeromq(self):
        self.check_cut_pair(start_over_zeromq)

    @slow
    def test_cut_pair_over_mpi(self):
        self.check_cut_pair(start_over_mpi)

    def check_slow_pair(self, start):
        cluster = self.make_cluster(4, megabits=1000)
        cluster.slow_between(*cluster.hosts[1:3], megabits=50)
        command = [*DOCTOR, "--megabytes=1"]
        self.assert_fault(self.need(start, cluster, [1, 1, 1, 1], command, self.folder), "(?i)slow")

    @slow
    def test_slow_pair_over_zeromq(self):
        self.check_slow_pair(start_over_zeromq)

    @slow
    def test_slow_pair_over_mpi(self):
        self.check_slow_pair(start_over_mpi)
