"""Trains ResNet-20 on CIFAR-10 in Doppio and in PyTorch, by one recipe, and compares accuracies.

`scripts/full_check.sh learning` makes the stores and runs this. The two train side by side, each
on one thread. Flags after -- go to `caffe train`.
"""

import argparse
import math
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch  # type: ignore[import-not-found, unused-ignore]
from bench import description as d
from bench.caffe_job import Prototxt
from bench.nets import NETS
from bench.twin import Tensor, model_of

ROOT = Path(__file__).resolve().parents[2]
NET = NETS["resnet20"]
RECORDS = 50_000
RATE = 0.1  # It falls to 0 along a cosine.
MARGIN = 0.015


def net_text() -> str:
    def data(phase: str, batch: int) -> str:
        is_training = str(phase == "train").lower()
        return (
            'layer { name: "data" type: "Data" top: "data" top: "label"\n'
            f"  include {{ phase: {phase.upper()} }}\n"
            f"  transform_param {{ mean_value: 128 scale: 0.015625 mirror: {is_training} }}\n"
            f'  data_param {{ source: "examples/cifar10/cifar10_{phase}_lmdb" backend: LMDB\n'
            f"               batch_size: {batch} shuffle: {is_training} }} }}\n"
        )

    text = Prototxt("resnet20", NET).text
    layers = text[text.index('layer { name: "convolution1"') :]
    # PyTorch's running statistics forget this fast.
    layers = layers.replace(
        '"BatchNorm"', '"BatchNorm" batch_norm_param { moving_average_fraction: 0.9 }'
    )
    accuracy = (
        'layer { name: "accuracy" type: "Accuracy" bottom: "innerproduct1" bottom: "label"\n'
        '        top: "accuracy" include { phase: TEST } }\n'
    )
    return data("train", NET.batch) + data("test", 100) + layers + accuracy


def train_doppio(caffe: Path, flags: list[str], steps: int) -> tuple[float, float]:
    """Returns the accuracy and the seconds taken, as does the next."""
    start = time.monotonic()
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as solver:
        solver.write(
            f'net_param {{ {net_text()} }}\nbase_lr: {RATE} lr_policy: "cosine"\n'
            f"momentum: {d.MOMENTUM} weight_decay: {d.WEIGHT_DECAY} max_iter: {steps}\n"
            f"test_iter: 100 test_interval: {steps} test_initialization: false\n"
            "snapshot_after_train: false random_seed: 1\n"
        )
        solver.flush()
        command = [str(caffe), "train", f"--solver={solver.name}", "--threads=1", *flags]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return float(re.findall(r"accuracy = (\S+)", result.stderr)[-1]), time.monotonic() - start


def read_records(pattern: str) -> Tensor:
    """Each is a label and an image."""
    files = sorted((ROOT / "data/cifar10").glob(pattern))
    content = bytearray(b"".join(file.read_bytes() for file in files))
    return torch.frombuffer(content, dtype=torch.uint8).view(-1, 1 + 3 * 32 * 32)


def images_of(records: Tensor, mirrored: float) -> Tensor:
    images = (records[:, 1:].reshape(-1, 3, 32, 32).float() - 128) / 64
    images = torch.where(torch.rand(len(images), 1, 1, 1) < mirrored, images.flip(3), images)
    return images.contiguous(memory_format=torch.channels_last)


def train_pytorch(steps: int) -> tuple[float, float]:
    start = time.monotonic()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    model = model_of(NET)
    for blob in model.parameters():
        if blob.dim() > 1:  # Caffe's "xavier".
            torch.nn.init.kaiming_uniform_(blob, nonlinearity="linear")
    solver = torch.optim.SGD(
        model.parameters(), RATE, momentum=d.MOMENTUM, weight_decay=d.WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(solver, steps)
    records = read_records("data_batch_*.bin")
    epochs = math.ceil(steps * NET.batch / RECORDS)
    order = torch.cat([torch.randperm(RECORDS) for _ in range(epochs)])
    for indices in order.split(NET.batch)[:steps]:
        batch = records[indices]
        scores = model(images_of(batch, mirrored=0.5))
        torch.nn.functional.cross_entropy(scores, batch[:, 0].long()).backward()
        solver.step()
        solver.zero_grad()
        schedule.step()

    model.eval()
    tests = read_records("test_batch.bin")
    with torch.no_grad():
        guesses = torch.cat([model(images_of(some, 0)).argmax(1) for some in tests.split(100)])
    return float((guesses == tests[:, 0]).float().mean()), time.monotonic() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", type=Path, default=ROOT / "build/tools/caffe")
    parser.add_argument("--epochs", type=float, default=5)
    parser.add_argument("flags", nargs="*", help=argparse.SUPPRESS)
    args = parser.parse_args()
    steps = math.ceil(args.epochs * RECORDS / NET.batch)
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(train_doppio, args.caffe.absolute(), args.flags, steps)
        results = {"PyTorch": train_pytorch(steps), "Doppio": ours.result()}
    for name, (accuracy, seconds) in results.items():
        print(f"{name}: accuracy {accuracy:.4f} after {steps} steps, in {seconds:.0f} s")
    return int(abs(results["Doppio"][0] - results["PyTorch"][0]) > MARGIN)


if __name__ == "__main__":
    sys.exit(main())
