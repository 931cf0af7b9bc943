"""Every launcher trains the same net to the weights of one process with iter_size."""

import os
import shlex
import sys
from pathlib import Path

from cluster.launchers import (
    MASTER_PORT,
    find_hydra,
    find_torchrun,
    hydra,
    open_mpi,
    start_over_zeromq,
)
from cluster.process import find_program
from cluster.slurm import Slurm
from harness import CAFFE, ENDLESS, TOOLS, TRAIN, UNDER_WAY, ClusterTest, slow


class OpenMpi(ClusterTest):
    def train(self, hosts, ranks, *placement):
        cluster = self.make_cluster(hosts)
        mpirun = [*self.need(open_mpi, cluster), *placement]
        log = self.assert_trained([cluster.hosts[0].start(*mpirun, *TRAIN, cwd=self.folder)], ranks)
        self.assert_introduces(log, "Open MPI", ranks, hosts)

    @slow
    def test_one_host(self):
        self.train(1, 4, "-n", 4)

    def test_host_list(self):
        self.train(2, 2, "-host", "host0,host1")

    @slow
    def test_hostfile(self):
        (self.folder / "hosts").write_text("host0 slots=1\nhost1 slots=3\n")
        self.train(2, 4, "--hostfile", "hosts", "-n", 4)

    def test_only_its_ranks_need_its_library(self):
        (self.folder / "unloadable").mkdir()
        (self.folder / "unloadable/libmpi.so.40").touch()
        train = ["env", f"LD_LIBRARY_PATH={self.folder}/unloadable", *TRAIN]
        cluster = self.make_cluster(1)
        job = cluster.hosts[0].start(*self.need(open_mpi, cluster, [2]), *train, cwd=self.folder)
        self.assert_refused(job, "2 ranks", "library of Open MPI", "libmpi.so.40", "caffe launch")
        self.assertIn("Optimization Done", self.run_alone(*train))

    def test_ranks_dealt_to_hosts_in_turn(self):
        self.train(2, 4, "-host", "host0:2,host1:2", "--map-by", "node", "-n", 4)

    def test_binding_that_only_mpiruns_host_can_see_holds_on_all(self):
        """Like Open MPI 5, the script keeps the flag out of the ranks' variables."""
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest("needs two CPUs")
        cluster = self.make_cluster(2)
        script = 'unset OMPI_MCA_hwloc_base_binding_policy OMP_NUM_THREADS; exec "$@"'
        mpirun = self.need(open_mpi, cluster, [1, 1])
        mpirun[mpirun.index("none")] = "hwthread"
        job = cluster.hosts[0].start(*mpirun, "sh", "-c", script, "sh", *ENDLESS, cwd=self.folder)
        job.wait_for(UNDER_WAY)
        for rank in (0, 1):
            self.assertEqual(len(os.sched_getaffinity(self.pid_of(cluster, rank))), 1, job)


class Hydra(ClusterTest):
    def test_intels_command_verbatim(self):
        launcher = Path(self.need(find_hydra))
        (self.folder / "build").mkdir()
        (self.folder / "build/tools").symlink_to(TOOLS)
        # Hydra looks for its proxy beside the name by which it was called.
        (self.folder / "mpirun").symlink_to(launcher)
        (self.folder / "hydra_pmi_proxy").symlink_to(launcher.with_name("hydra_pmi_proxy"))
        script = (
            'PATH="$PWD:$PATH"\n'
            "OMP_NUM_THREADS=1 mpirun -l -host 127.0.0.1 -n 4"
            " ./build/tools/caffe train --solver=solver.prototxt"
        )
        job = self.make_cluster(1).hosts[0].start("sh", "-c", script, cwd=self.folder)
        self.assert_introduces(self.assert_trained([job], 4), "Hydra", ranks=4, hosts=1)

    def test_two_hosts(self):
        cluster = self.make_cluster(2)
        job = cluster.hosts[0].start(*self.need(hydra, cluster, [2, 1]), *TRAIN, cwd=self.folder)
        self.assert_introduces(self.assert_trained([job], 3), "Hydra", ranks=3, hosts=2)

    def test_a_refusal_reaches_the_launchers_status(self):
        cluster = self.make_cluster(1)
        command = [*self.need(hydra, cluster, [2]), CAFFE, "train", "--solver=absent.prototxt"]
        job = cluster.hosts[0].start(*command, cwd=self.folder)
        self.assertNotEqual(job.wait(), 0, job)
        self.assert_names(job.output, "error: ", "absent.prototxt")


class Srun(ClusterTest):
    def start_slurm(self, hosts):
        self.slurm = self.need(Slurm, self.make_cluster(hosts))

    def train(self, mpi):
        self.start_slurm(2)
        for hosts, ranks in ((1, 2), (2, 3)):
            with self.subTest(hosts=hosts):
                srun = ["srun", f"--mpi={mpi}", "-N", hosts, "-n", ranks]
                log = self.assert_trained([self.slurm.start(*srun, *TRAIN, cwd=self.folder)], ranks)
                self.assert_introduces(log, f"srun.*{mpi}", ranks, hosts)

    def run_batch(self, flags, command, ranks):
        """Returns the log of a batch script that holds one command."""
        (self.folder / "job.sh").write_text(f"#!/bin/sh\n{command}\n")
        job = self.slurm.start("sbatch", "--wait", "-o", "log", *flags, "job.sh", cwd=self.folder)
        self.assertEqual(job.wait(), 0, (self.folder / "log").read_text())
        self.assert_trained([job], ranks)
        return (self.folder / "log").read_text()

    @slow
    def test_pmix(self):
        self.train("pmix")

    @slow
    def test_pmi2(self):
        self.train("pmi2")

    def test_none(self):
        self.train("none")

    @slow
    def test_batch_script_without_srun_is_one_process(self):
        self.start_slurm(1)
        log = self.run_batch(["-n", 8], shlex.join(map(str, TRAIN)), ranks=1)
        self.assert_names(log, "srun")

    def start_on_a_terminal(self, *command):
        spawn = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
        return self.slurm.start(sys.executable, "-c", spawn, *command, cwd=self.folder)

    @slow
    def test_pty(self):
        self.start_slurm(1)
        srun = ["srun", "-n", 2, "--overlap"]
        typed = shlex.join(map(str, TRAIN))
        shell = ["--pty", "bash", "--norc", "-i", "-c"]
        for mpi in ("none", "pmi2", "pmix"):
            for command, ranks in (
                ([*shell, f"{typed}; exit"], 1),
                ([*shell, f"srun -n 2 --overlap sh -c 'timeout 99 {typed}; true'; exit"], 2),
            ):
                with self.subTest(mpi=mpi, command=command):
                    # Only task 0 has the terminal. The others stand for shells that wait for input.
                    command = [*command[:-1], f'[ "$SLURM_PROCID" = 0 ] || exit 0; {command[-1]}']
                    job = self.start_on_a_terminal(*srun, f"--mpi={mpi}", *command)
                    self.assert_trained([job], ranks)
        self.assert_trained([self.start_on_a_terminal(*srun, "--mpi=none", "--pty", *TRAIN)], 2)

    @slow
    def test_step_smaller_than_its_allocation(self):
        self.start_slurm(2)
        command = f"srun --mpi=none -N 2 -n 2 {shlex.join(map(str, TRAIN))}"
        log = self.run_batch(["-N", 2, "-n", 8], command, ranks=2)
        self.assert_introduces(log, "srun", ranks=2, hosts=2)

    @slow
    def test_mpirun_inside_an_allocation(self):
        mpirun = self.need(find_program, "mpirun.openmpi", "orterun")
        self.start_slurm(2)
        command = [mpirun, "--allow-run-as-root", "--bind-to", "none", *map(str, TRAIN)]
        log = self.run_batch(["-N", 2, "--ntasks-per-node", 2], shlex.join(command), ranks=4)
        self.assert_introduces(log, "Open MPI", ranks=4, hosts=2)

    @slow
    def test_one_torchrun_on_each_node(self):
        torchrun = [self.need(find_torchrun), "--no-python", "--nnodes=2", "--nproc-per-node=2"]
        torchrun += ["--rdzv-backend=c10d", f"--rdzv-endpoint=host0:{MASTER_PORT}"]
        self.start_slurm(2)
        job = self.slurm.start("srun", "-N", 2, "-n", 2, *torchrun, *TRAIN, cwd=self.folder)
        self.assert_introduces(self.assert_trained([job], 4), "torchrun", ranks=4, hosts=2)

    @slow
    def test_two_jobs_share_their_nodes(self):
        self.start_slurm(2)
        srun = ["srun", "--mpi=none", "-N", 2, "-n", 2, *TRAIN]
        other = self.slurm.start(*srun, '--set=snapshot_prefix: "other"', cwd=self.folder)
        self.assert_trained([self.slurm.start(*srun, cwd=self.folder)], 2)
        self.assert_trained(
            [other], 2, self.folder / self.snapshot.name.replace("trained", "other")
        )


class Torchrun(ClusterTest):
    def setUp(self):
        self.torchrun = self.need(find_torchrun)
        super().setUp()

    def train(self, hosts, flags_of_node, program=None, command=TRAIN):
        """Two ranks on each host."""
        common = [*(program or [self.torchrun, "--no-python"]), "--nproc-per-node=2"]
        agents = [
            host.start(*common, *flags_of_node(node), *command, cwd=self.folder)
            for node, host in enumerate(self.make_cluster(hosts).hosts)
        ]
        return self.assert_trained(agents, 2 * hosts)

    @staticmethod
    def static(node):
        return ["--nnodes=2", f"--node-rank={node}", "--master-addr=host0"]

    def test_one_host(self):
        log = self.train(1, lambda _: ["--standalone"])
        self.assert_introduces(log, "torchrun", ranks=2, hosts=1)

    @slow
    def test_two_hosts(self):
        self.assert_introduces(self.train(2, self.static), "torchrun", ranks=4, hosts=2)

    @slow
    def test_elastic_rendezvous(self):
        flags = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=host0:{MASTER_PORT}"]
        self.assert_introduces(self.train(2, lambda _: flags), "torchrun", ranks=4, hosts=2)

    def distributed_launch(self):
        python = self.need(find_program, str(self.torchrun.with_name("python3")), "python3")
        return [python, "-m", "torch.distributed.launch"]

    @slow
    def test_distributed_launch(self):
        log = self.train(2, self.static, [*self.distributed_launch(), "--no-python", "--use-env"])
        self.assert_introduces(log, "torch", ranks=4, hosts=2)

    @slow
    def test_distributed_launch_puts_local_rank_before_the_verb(self):
        # It passes that flag only to a Python script.
        script = f"import os, sys\nos.execv({str(CAFFE)!r}, ['caffe', *sys.argv[1:]])\n"
        (self.folder / "run.py").write_text(script)
        self.train(1, lambda _: [], self.distributed_launch(), ["run.py", *TRAIN[1:]])

    @slow
    def test_restart_ignores_the_keys_of_the_first_try(self):
        fail_once = ["sh", "-c", '"$@" && [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]', "sh", *TRAIN]
        log = self.train(1, lambda _: ["--max-restarts=1"], command=fail_once)
        self.assertEqual(log.count("Optimization Done"), 2, log)

    @slow
    def test_nodes_have_restarted_unequally_often(self):
        count = 'TORCHELASTIC_RESTART_COUNT=$GROUP_RANK exec "$@"'
        self.train(2, self.static, command=["sh", "-c", count, "sh", *TRAIN])

    @slow
    def test_node_without_the_key_is_told_so(self):
        first, second = self.make_cluster(2).hosts
        torchrun = [self.torchrun, "--no-python"]
        first.start(*torchrun, *self.static(0), *TRAIN, cwd=self.folder)
        config = {"XDG_CONFIG_HOME": self.folder / "other_config"}
        stranger = second.start(*torchrun, *self.static(1), *TRAIN, env=config, cwd=self.folder)
        self.assert_refused(stranger, "host1 has no key")


class Variables(ClusterTest):
    def train(self, ranks):
        job = start_over_zeromq(self.make_cluster(len(ranks)), ranks, TRAIN, self.folder)
        log = self.assert_trained(job, sum(ranks))
        self.assert_introduces(log, "RANK", sum(ranks), len(ranks))

    def test_one_host(self):
        self.train([3])

    def test_two_hosts(self):
        self.train([1, 2])


class CaffeLaunch(ClusterTest):
    def train(self, terminals, hosts):
        """Each terminal is a host, flags and variables, and starts two ranks."""
        job = [
            host.start(CAFFE, "launch", *flags, *TRAIN[1:], env=variables, cwd=self.folder)
            for host, flags, variables in terminals
        ]
        self.assert_introduces(self.assert_trained(job, 4), "caffe launch", 4, hosts)

    @staticmethod
    def node(index):
        return ["--nnodes=2", f"--node_rank={index}", "--nproc_per_node=2"]

    def test_two_terminals_on_one_host(self):
        (host,) = self.make_cluster(1).hosts
        self.train([(host, self.node(index), {}) for index in (1, 0)], hosts=1)

    def test_two_hosts(self):
        hosts = self.make_cluster(2).hosts
        master = ["--master_addr=host0", f"--master_port={MASTER_PORT}"]
        self.train([(hosts[index], self.node(index) + master, {}) for index in (0, 1)], hosts=2)

    def test_volcano_variables(self):
        cluster = self.make_cluster(2)
        job = {"MA_VJ_NAME": "job7", "MA_TASK_NAME": "worker", "MA_MASTER_INDEX": 0}
        job |= {"MA_NUM_HOSTS": 2, "MA_NUM_GPUS": 2}
        for host in cluster.hosts:
            host.set_names({**cluster.addresses(), "job7-worker-0.job7": cluster.hosts[0].address})
        pods = [(host, [], {**job, "VC_TASK_INDEX": i}) for i, host in enumerate(cluster.hosts)]
        self.train(pods, hosts=2)

    def test_kubeflows_variables(self):
        job = {"MASTER_ADDR": "host0", "MASTER_PORT": MASTER_PORT, "WORLD_SIZE": 2}
        hosts = self.make_cluster(2).hosts
        pods = [(host, ["--nproc_per_node=2"], {**job, "RANK": i}) for i, host in enumerate(hosts)]
        self.train(pods, hosts=2)

    @slow
    def test_jobs_on_different_ports_share_a_host(self):
        (host,) = self.make_cluster(1).hosts
        jobs = {}
        for ranks in (2, 3):
            launch = [CAFFE, "launch", f"--nproc_per_node={ranks}", f"--master_port={7000 + ranks}"]
            prefix = f'--set=snapshot_prefix: "of{ranks}"'
            jobs[ranks] = host.start(*launch, *TRAIN[1:], prefix, cwd=self.folder)
        for ranks, job in jobs.items():
            name = self.snapshot.name.replace("trained", f"of{ranks}")
            self.assert_trained([job], ranks, self.folder / name)
