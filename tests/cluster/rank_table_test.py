"""Jobs that a rank table describes, started by a shell loop or by `caffe launch`."""

import json
import time

from harness import CAFFE, ClusterTest, slow

# As the platforms' scripts do it: each rank runs in a folder of its own.
LOOP = """
table=$1 first=$2 count=$3 size=$4
shift 4
pids=
for device in $(seq 0 $((count - 1))); do
  rank=$((first + device))
  mkdir rank$rank
  (cd rank$rank && RANK_TABLE_FILE=$table RANK_SIZE=$size RANK_ID=$rank DEVICE_ID=$device "$@") &
  pids="$pids $!"
done
for pid in $pids; do wait $pid || exit; done
"""


class RankTable(ClusterTest):
    def setUp(self):
        super().setUp()
        self.table = self.folder / "table.json"

    def write_table(self, cluster, ranks, device_ip="192.0.2.9"):
        numbers = iter(range(sum(ranks)))
        servers = [
            {
                "server_id": host.address,
                "device": [
                    {"device_id": str(card), "device_ip": device_ip, "rank_id": str(next(numbers))}
                    for card in range(count)
                ],
            }
            for host, count in zip(cluster.hosts, ranks, strict=True)
        ]
        header = {"status": "completed", "version": "1.0", "server_count": str(len(servers))}
        self.table.write_text(json.dumps({**header, "server_list": servers}))

    def start_loops(self, cluster, ranks, *flags, size=None):
        command = [CAFFE, "train", f"--solver={self.folder}/solver.prototxt", *flags]
        command.append(f'--set=snapshot_prefix: "{self.folder}/trained"')
        loops = []
        for index, host in enumerate(cluster.hosts):
            place = [self.table, sum(ranks[:index]), ranks[index], size or sum(ranks)]
            loops.append(host.start("sh", "-c", LOOP, "sh", *place, *command, cwd=self.folder))
        return loops

    def train(self, ranks, **table):
        cluster = self.make_cluster(len(ranks))
        self.write_table(cluster, ranks, **table)
        log = self.assert_trained(self.start_loops(cluster, ranks), sum(ranks))
        self.assert_introduces(log, "(?i)rank.table", sum(ranks), len(ranks))

    def test_shell_loop_on_one_host_with_no_device_addresses(self):
        self.train([3], device_ip="-.-.-.-")

    def test_shell_loops_on_two_hosts(self):
        self.train([2, 1])

    def test_table_is_completed_later(self):
        cluster = self.make_cluster(2)
        self.table.write_text('{"status": "initializing"}')
        loops = self.start_loops(cluster, [1, 1])
        time.sleep(1)
        self.write_table(cluster, [1, 1])
        self.assert_trained(loops, 2)

    @slow
    def test_table_is_never_completed(self):
        self.table.write_text('{"status": "initializing"}')
        (loop,) = self.start_loops(self.make_cluster(1), [2], "--connect_timeout=1")
        self.assert_refused(loop, self.table.name, "initializing")

    def test_rank_size_disagrees(self):
        cluster = self.make_cluster(1)
        self.write_table(cluster, [3])
        (loop,) = self.start_loops(cluster, [3], size=8)
        self.assert_refused(loop, "RANK_SIZE", r"\b8\b", r"\b3\b")

    def launch(self, cluster, ranks):
        """All hosts share a folder here, so each is given one of its own for its ranks' logs."""
        flags = [f"--solver={self.folder}/solver.prototxt"]
        flags.append(f'--set=snapshot_prefix: "{self.folder}/trained"')
        job = []
        for host in cluster.hosts:
            (self.folder / host.name).mkdir()
            command = [CAFFE, "launch", f"--rank_table={self.table}", "train", *flags]
            job.append(host.start(*command, cwd=self.folder / host.name))
        self.assert_trained(job, sum(ranks))
        log = (self.folder / "host0/device_0/train.log").read_text()
        self.assert_introduces(log, "(?i)rank.table|caffe launch", sum(ranks), len(ranks))
        for host, count in zip(cluster.hosts, ranks, strict=True):
            for name in ("env.log", "train.log"):
                self.assertEqual(len(list(self.folder.glob(f"{host.name}/device_*/{name}"))), count)

    def test_caffe_launch_on_two_hosts(self):
        cluster = self.make_cluster(2)
        self.write_table(cluster, [1, 2])
        self.launch(cluster, [1, 2])

    @slow
    def test_caffe_launch_reads_what_caffe_ranktable_writes(self):
        cluster = self.make_cluster(2)
        hosts = ",".join(f"{host.address}:2" for host in cluster.hosts)
        self.table.write_text(self.run_alone(CAFFE, "ranktable", f"--hosts={hosts}"))
        self.launch(cluster, [2, 2])
