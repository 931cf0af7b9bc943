"""A tiny training job whose result depends on everything that a resume must restore."""

import array
import random
import re
import struct
import subprocess
from pathlib import Path

from cluster.network import Word
from cluster.weights import read_weights

RECORDS = 101  # A prime, so that epochs end in mid-batch.
SIDE = 8
CLASSES = 4
BATCH = 4
DISPLAY = 5
SNAPSHOT = 10

NET = f"""name: "faults"
layer {{ name: "data" type: "Data" top: "data" top: "label"
  transform_param {{ scale: 0.01 mean_value: 128 crop_size: {SIDE - 2} mirror: true }}
  data_param {{ source: "lmdb" backend: LMDB batch_size: {BATCH} shuffle: true }} }}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param {{ num_output: 4 kernel_size: 3 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }}
layer {{ name: "gain" type: "Scale" bottom: "conv" top: "conv" scale_param {{ bias_term: true }} }}
layer {{ name: "relu" type: "ReLU" bottom: "conv" top: "conv" }}
layer {{ name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param {{ num_output: 16 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "drop" type: "Dropout" bottom: "fc" top: "fc" }}
layer {{ name: "score" type: "InnerProduct" bottom: "fc" top: "score"
  inner_product_param {{ num_output: {CLASSES} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
"""

SOLVER = f"""net: "net.prototxt"
base_lr: 0.02
lr_policy: "multistep"
gamma: 0.8
stepvalue: [30, 100, 300, 1000]
momentum: 0.9
weight_decay: 0.001
max_iter: 1000000000
display: {DISPLAY}
test_iter: 3
test_interval: 7
random_seed: 7
snapshot: {SNAPSHOT}
snapshot_keep: 3
snapshot_prefix: "snapshots/run"
"""


class Job:
    """Its files, in a new folder."""

    def __init__(self, tools: Path, folder: Path) -> None:
        self.caffe = tools / "caffe"
        self.folder = folder
        self.snapshots = folder / "snapshots"
        self.snapshots.mkdir(parents=True)
        (folder / "net.prototxt").write_text(NET)
        (folder / "solver.prototxt").write_text(SOLVER)
        pixels = random.Random(1).randbytes(RECORDS * SIDE**2)
        labels = bytes(record % CLASSES for record in range(RECORDS))
        (folder / "images").write_bytes(struct.pack(">4I", 0x803, RECORDS, SIDE, SIDE) + pixels)
        (folder / "labels").write_bytes(struct.pack(">2I", 0x801, RECORDS) + labels)
        convert: list[str | Path] = [tools / "convert_mnist_data", "images", "labels", "lmdb"]
        subprocess.run(convert, cwd=folder, check=True, capture_output=True)

    @staticmethod
    def train(*flags: Word) -> list[Word]:
        """The words after the program's name."""
        return ["train", "--solver=solver.prototxt", "--threads=1", *flags]

    def newest_snapshot(self) -> int:
        """Its iteration, or 0."""
        states = self.snapshots.glob("run_iter_*.solverstate")
        return max((int(state.stem.rsplit("_", 1)[1]) for state in states), default=0)

    def weight_bits(self, iteration: int) -> bytes:
        model = self.snapshots / f"run_iter_{iteration}.caffemodel"
        return array.array("f", read_weights(model)).tobytes()


def displayed_iterations(log: str) -> list[int]:
    return [int(number) for number in re.findall(r"Iteration (\d+), lr = ", log)]
