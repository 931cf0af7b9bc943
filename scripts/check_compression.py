#!/usr/bin/env python3
"""Trains LeNet on Fashion-MNIST on two hosts, with each kind of compression and without.

It fails if one costs more than a point of accuracy. The hosts are network namespaces. The data is
fetched, and the example's stores are made, as in examples/README.md.
"""

import argparse
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cluster.launchers import start_over_mpi
from cluster.network import Cluster, Layout, Word
from cluster.process import Failed, Unavailable

ROOT = Path(__file__).resolve().parent.parent
STEPS = 2000
# One test moves by half a point from one step to the next, so the mean of several counts.
TESTS, TEST_INTERVAL = 5, 25
FIELDS = (
    f"max_iter: {STEPS} test_interval: {TEST_INTERVAL} test_initialization: false"
    f" test_offset: {STEPS - (TESTS - 1) * TEST_INTERVAL} snapshot_after_train: false"
)
LEAST_ACCURACY = 0.87  # Without compression. Or three runs that learn nothing would agree.
MOST_LOST = 0.01
# Of the uncompressed run's bytes. Or a flag that does nothing would pass.
MOST_SENT = {"bf16": 0.55, "powersgd": 0.1}


@dataclass(frozen=True)
class Result:
    accuracy: float
    bytes_sent: int


def train(cluster: Cluster, caffe: Path, seed: int, compression: str) -> Result:
    command: list[Word] = [caffe, "train", "--solver=examples/mnist/lenet_solver.prototxt"]
    command += [f"--set={FIELDS} random_seed: {seed}", f"--compress={compression}"]
    before = cluster.hosts[0].bytes_sent()
    (mpirun,) = start_over_mpi(cluster, [1, 1], command, ROOT)
    accuracies = re.findall(r"Test net output #\d+: accuracy = (\S+)", mpirun.succeed(seconds=1200))
    if len(accuracies) != TESTS:
        raise Failed(f"{len(accuracies)} of {TESTS} tests were run:\n{mpirun}")
    result = Result(statistics.mean(map(float, accuracies)), cluster.hosts[0].bytes_sent() - before)
    sent = f"{result.bytes_sent / STEPS:,.0f} bytes a step"
    print(f"{compression}: accuracy {result.accuracy:.4f}, {sent}", flush=True)
    return result


def find_misses(caffe: Path, seed: int) -> list[str]:
    misses = []
    with Cluster(Layout(hosts=2)) as cluster:
        exact = train(cluster, caffe, seed, "none")
        if not exact.accuracy >= LEAST_ACCURACY:
            misses.append(f"without compression, the accuracy is under {LEAST_ACCURACY}")
        for compression, most_sent in MOST_SENT.items():
            result = train(cluster, caffe, seed, compression)
            if not result.accuracy >= exact.accuracy - MOST_LOST:
                misses.append(f"{compression} loses more than {MOST_LOST} of accuracy")
            if result.bytes_sent > most_sent * exact.bytes_sent:
                misses.append(f"{compression} sends more than {most_sent:.0%} of the bytes")
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", type=Path, default=ROOT / "build/tools/caffe")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    try:
        for script in ("data/mnist/get_fashion_mnist.sh", "examples/mnist/create_mnist.sh"):
            subprocess.run([ROOT / script], check=True)
        misses = find_misses(args.caffe.absolute(), args.seed)
    except (Failed, Unavailable, subprocess.CalledProcessError) as problem:
        misses = [str(problem)]
    for miss in misses:
        print(f"error: {miss}", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
