#!/usr/bin/env python3
"""Predicts the time of a training step on many hosts, from the log of `caffe time` on one.

  build/tools/caffe time --model=net.prototxt 2>time.log
  scripts/predict_step.py time.log --bandwidth 10gbit --latency 50us

docs/reference/distributed.md describes the model, and what it leaves out.
"""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# Of an Ethernet frame that takes 1,538 bytes on the wire, TCP carries 1,448.
PAYLOAD_SHARE = 0.94
# SGD reads the gradients twice, and reads and writes the weights and the momentum.
UPDATE_PASSES = 6
# With this much of a bucket for each host, the engine takes a ring whatever the latency.
RING_BYTES = 128 << 10
NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)"


@dataclass(frozen=True)
class Bucket:
    size: int  # In bytes.
    ready: float  # Like all times, in seconds.


@dataclass(frozen=True)
class Profile:
    compute: float  # Forward and backward.
    update: float
    buckets: list[Bucket]

    def faster(self, times: int) -> "Profile":
        buckets = [Bucket(bucket.size, bucket.ready / times) for bucket in self.buckets]
        return Profile(self.compute / times, self.update / times, buckets)


@dataclass(frozen=True)
class Network:
    bits_per_second: float  # Of each host's link, each way.
    latency: float  # Of one message, one way.


def read_profile(log: str) -> Profile:
    """Raises ValueError unless `log` is that of one whole run."""
    totals = re.findall(rf"\] Average Forward-Backward: {NUMBER} ms", log)
    if len(totals) != 1:
        raise ValueError(f"it holds {len(totals)} whole runs of `caffe time`, not one")
    found = re.findall(rf"\] Bucket (\d+): (\d+) bytes, ready at {NUMBER} ms", log)
    if not found or [int(index) for index, _, _ in found] != list(range(len(found))):
        raise ValueError('its "Bucket" lines are missing, or some of them')
    buckets = [Bucket(int(size), float(ms) / 1e3) for _, size, ms in found]
    peak = re.search(rf"\] Measured peak: .* {NUMBER} GB/s", log)
    memory_rate = float(peak[1]) * 1e9 if peak else 0  # A GPU has none in the log.
    update = UPDATE_PASSES * sum(b.size for b in buckets) / memory_rate if memory_rate else 0
    return Profile(float(totals[0]) / 1e3, update, buckets)


def sum_time(size: int, hosts: int, network: Network) -> float:
    """Of adding `size` bytes over the hosts, in the best of three ways."""
    whole = 8 * size / (PAYLOAD_SHARE * network.bits_per_second)
    levels = hosts.bit_length() - 1
    # Hosts beyond a power of two hand their bucket to a partner, and get the sum back.
    handover = 0 if hosts == 1 << levels else 2 * (network.latency + whole)
    doubling = levels * (network.latency + whole)
    halving_doubling = 2 * (levels * network.latency + whole * (1 - 1 / (1 << levels)))
    ring = 2 * (hosts - 1) * (network.latency + whole / hosts)
    if size >= hosts * RING_BYTES:
        return ring
    return min(doubling + handover, halving_doubling + handover, ring)


def step_time(profile: Profile, hosts: int, network: Network, iter_size: int = 1) -> float:
    """A bucket starts when it is ready and the one before it is done; the update follows."""
    done = 0.0
    for bucket in profile.buckets:
        done = max(done, bucket.ready) + sum_time(bucket.size, hosts, network)
    return (iter_size - 1) * profile.compute + max(done, profile.compute) + profile.update


def quantity(units: dict[str, float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        match = re.fullmatch(NUMBER + r" ?([a-z]+)", text.lower())
        if not match or match[2] not in units or not 0 < float(match[1]) < 1e12:
            raise argparse.ArgumentTypeError(
                f'"{text}" is not a positive number with one of the units {", ".join(units)}'
            )
        return float(match[1]) * units[match[2]]

    return parse


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive whole number')
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path, help="what `caffe time` wrote to standard error")
    parser.add_argument(
        "--bandwidth",
        type=quantity({"mbit": 1e6, "gbit": 1e9}),
        required=True,
        help="of each host's link, such as 100mbit or 25gbit",
    )
    parser.add_argument(
        "--latency",
        type=quantity({"us": 1e-6, "ms": 1e-3}),
        default="100us",
        help="of a message, one way (default: %(default)s)",
    )
    parser.add_argument(
        "--hosts",
        type=lambda text: [count(part) for part in text.split(",")],
        default=[1 << level for level in range(11)],
        help="such as 2,6,20 (default: the powers of two up to 1024)",
    )
    parser.add_argument("--iter_size", type=count, default=1, help="as in the solver")
    parser.add_argument(
        "--faster", type=count, default=1, help="for hosts that compute this many times as fast"
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    try:
        profile = read_profile(args.log.read_text(encoding="utf-8", errors="replace"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        sys.exit(f"{args.log}: error: {cause}\n  fix: write it with `caffe time ... 2>{args.log}`")
    profile = profile.faster(args.faster)
    network = Network(args.bandwidth, args.latency)
    alone = step_time(profile, 1, network, args.iter_size)
    print("hosts   step, ms   exposed, ms   efficiency   speed-up")
    for hosts in args.hosts:
        step = step_time(profile, hosts, network, args.iter_size)
        print(
            f"{hosts:5} {1e3 * step:10.1f} {1e3 * (step - alone):13.1f}"
            f" {alone / step:12.0%} {hosts * alone / step:10.1f}"
        )


if __name__ == "__main__":
    main()
