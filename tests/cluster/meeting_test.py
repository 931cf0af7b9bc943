"""How ranks find each other when ports are taken, names lag and hosts have several addresses."""

import os
import signal
import time

from cluster.launchers import (
    MASTER_PORT,
    hydra,
    open_mpi,
    pytorch_variables,
    start_over_zeromq,
)
from cluster.usage import listeners
from harness import CAFFE, ENDLESS, GRADIENT_BYTES, TRAIN, UNDER_WAY, ClusterTest, slow


class ForeignLauncher(ClusterTest):
    def test_ranks_that_cannot_meet_do_not_train_alone(self):
        (host,) = self.make_cluster(1).hosts
        for rank in range(4):
            process = host.start(*TRAIN, env={"PMI_RANK": rank, "PMI_SIZE": 4}, cwd=self.folder)
            self.assert_refused(process, "PMI_SIZE", r"\b4\b")
        self.assertFalse(self.snapshot.exists())


class MasterPort(ClusterTest):
    def test_out_of_range(self):
        ((host, variables), _) = pytorch_variables(self.make_cluster(1), [2])
        process = host.start(*TRAIN, env={**variables, "MASTER_PORT": 66660}, cwd=self.folder)
        self.assert_refused(process, "MASTER_PORT", 66660)

    def test_second_job_is_refused_and_the_first_goes_on(self):
        cluster = self.make_cluster(1)
        first = start_over_zeromq(cluster, [2], ENDLESS, self.folder)
        first[0].wait_for(UNDER_WAY)
        for rank in start_over_zeromq(cluster, [2], [*TRAIN, "--connect_timeout=1"], self.folder):
            self.assert_refused(rank, "MASTER_PORT", MASTER_PORT)
        self.assert_goes_on(first)

    def test_killed_job_restarts_at_once(self):
        cluster = self.make_cluster(2)
        first = start_over_zeromq(cluster, [1, 1], ENDLESS, self.folder)
        first[0].wait_for(UNDER_WAY)
        os.kill(self.pid_of(cluster, 0), signal.SIGKILL)
        for rank in first:
            rank.wait()
        self.assert_trained(start_over_zeromq(cluster, [1, 1], TRAIN, self.folder), 2)


class LateMaster(ClusterTest):
    def start(self, place, *flags):
        host, variables = place
        return host.start(*TRAIN, *flags, env={**variables, "MASTER_ADDR": "boss"}, cwd=self.folder)

    def name_the_master(self, cluster):
        for host in cluster.hosts:
            host.set_names({**cluster.addresses(), "boss": cluster.hosts[0].address})

    def train(self, seconds_late):
        cluster = self.make_cluster(2)
        master, *others = pytorch_variables(cluster, [1, 2])
        workers = [self.start(place) for place in others]
        time.sleep(seconds_late / 2)
        self.name_the_master(cluster)
        time.sleep(seconds_late / 2)
        self.assert_trained([self.start(master), *workers], 3)
        return workers

    def test_name_and_then_master_appear(self):
        self.train(seconds_late=2)

    @slow
    def test_workers_say_what_they_await(self):
        workers = self.train(seconds_late=20)
        self.assert_names("".join(worker.output for worker in workers), "(?i)wait.*boss")

    def test_name_never_resolves(self):
        worker = self.start(
            pytorch_variables(self.make_cluster(2), [1, 1])[1], "--connect_timeout=1"
        )
        self.assert_refused(worker, "boss", MASTER_PORT)

    @slow
    def test_master_never_listens(self):
        cluster = self.make_cluster(2)
        self.name_the_master(cluster)
        worker = self.start(pytorch_variables(cluster, [1, 1])[1], "--connect_timeout=1")
        self.assert_refused(worker, "boss", MASTER_PORT)

    @slow
    def test_ranks_that_never_come_are_named(self):
        cluster = self.make_cluster(2)
        self.name_the_master(cluster)
        places = pytorch_variables(cluster, [2, 4])
        master, *others = [self.start(places[rank], "--connect_timeout=8") for rank in (0, 1, 2, 4)]
        self.assert_refused(
            master, f"boss|{cluster.hosts[0].address}", MASTER_PORT, r"\b3\b.*\b5\b"
        )
        for rank in others:
            self.assertEqual(rank.wait(), 1, rank)


class SeveralInterfaces(ClusterTest):
    """As Debian and Docker leave a host: docker0 is alike on all, and its name is 127.0.1.1."""

    DOCKER = "172.17.0.1"

    def setUp(self):
        super().setUp()
        self.cluster = self.make_cluster(2)
        for host in self.cluster.hosts:
            # With a port that is up, as a container's would be, the bridge has a carrier.
            host.configure(
                "ip link add name docker0 up type bridge",
                f"ip address add {self.DOCKER}/16 dev docker0",
                "ip link add name inner type veth peer name outer",
                "ip link set dev outer master docker0 up",
                "ip link set dev inner up",
            )
            host.set_names({**self.cluster.addresses(), host.name: "127.0.1.1"})

    def start(self, master, *flags):
        return [
            host.start(*TRAIN, *flags, env={**variables, "MASTER_ADDR": master}, cwd=self.folder)
            for host, variables in pytorch_variables(self.cluster, [2, 1])
        ]

    def test_master_by_name(self):
        self.assert_trained(self.start("host0"), 3)

    @slow
    def test_master_by_address(self):
        self.assert_trained(self.start(self.cluster.hosts[0].address), 3)

    @slow
    def test_hydra(self):
        # Without -iface, Hydra's own proxies would be sent to 127.0.1.1.
        launcher = [*self.need(hydra, self.cluster, [2, 1]), "-iface", "eth0"]
        self.assert_trained([self.cluster.hosts[0].start(*launcher, *TRAIN, cwd=self.folder)], 3)

    @slow
    def test_open_mpi(self):
        launcher = self.need(open_mpi, self.cluster, [2, 1])
        for flags in ([], ["--interface=eth0"]):
            with self.subTest(flags=flags):
                job = self.cluster.hosts[0].start(*launcher, *TRAIN, *flags, cwd=self.folder)
                self.assert_trained([job], 3)

    def test_open_mpi_with_a_sites_own_settings(self):
        for index, host in enumerate(self.cluster.hosts):
            host.add_interface("eth1", f"10.91.0.{index + 1}")
        site = self.folder / "site.conf"
        launcher = self.need(open_mpi, self.cluster, [1, 1])
        # Only Open MPI reads this name of the variable, as only it knows where it is installed.
        launcher += ["-x", f"OMPI_MCA_mca_param_files={site}"]
        for setting, flags, unused in (
            ("btl_tcp_if_include = eth1", [], "eth0"),
            ("btl_tcp_if_include = eth1", ["--interface=eth0"], "eth1"),
            ("btl_tcp_if_exclude = lo,docker0", ["--interface=eth1"], "eth0"),
        ):
            with self.subTest(setting=setting, flags=flags):
                site.write_text(f"{setting}\n")
                first, second = self.cluster.hosts
                before = second.bytes_sent(unused)
                self.assert_trained([first.start(*launcher, *TRAIN, *flags, cwd=self.folder)], 2)
                self.assertLess(second.bytes_sent(unused) - before, GRADIENT_BYTES)

    def test_no_rank_listens_on_another_interface(self):
        job = start_over_zeromq(self.cluster, [2, 1], ENDLESS, self.folder)
        job[0].wait_for(UNDER_WAY)
        self.assertTrue(listeners(self.cluster.hosts[0], CAFFE))
        for host in self.cluster.hosts:
            addresses = {address for address, _ in listeners(host, CAFFE)}
            self.assertLessEqual(addresses, {host.address, "127.0.0.1"})

    def test_chosen_interface_carries_the_gradients(self):
        for index, host in enumerate(self.cluster.hosts):
            host.add_interface("eth1", f"10.91.0.{index + 1}")
        self.assert_trained(self.start("host0", "--interface=eth1"), 3)
        for host in self.cluster.hosts:
            self.assertGreater(host.bytes_sent("eth1"), 10 * host.bytes_sent("eth0"))

    def test_unknown_interface(self):
        job = self.start("host0", "--interface=ib7", "--connect_timeout=5")
        self.assert_refused(job[0], "ib7", "eth0")

    @slow
    def test_failed_connection_names_both_ranks_and_the_address(self):
        job = self.start("host0", "--interface=docker0", "--connect_timeout=5")
        for rank in job:
            self.assertEqual(rank.wait(), 1, rank)
        output = "".join(rank.output for rank in job)
        self.assert_names(output, self.DOCKER, r"rank [01]\b", r"rank 2\b")
