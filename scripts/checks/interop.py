"""Checks that BVLC Caffe and OpenCV's dnn module load a model trained here, and agree with it.

`scripts/full_check.sh interop` installs what this needs, and runs it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2  # type: ignore[import-not-found, unused-ignore]
import numpy as np  # type: ignore[import-not-found, unused-ignore]

Array = Any  # NumPy is not installed where types are checked.
Blobs = dict[str, Array]

CLASSES = 4
SIDE = 16
BATCH = 8
ITERATIONS = 60
# Of a blob's largest value. The order of additions gives about 1e-6, and a wrong layout about 1.
TOLERANCE = 1e-4

FILLERS = 'weight_filler { type: "msra" } bias_filler { type: "gaussian" std: 0.1 }'


def layer(kind: str, bottoms: str, tops: str, fields: str = "", name: str = "") -> str:
    """OpenCV finds an output by its layer's name, so that is by default the first top's."""
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()]
    blobs += [f'top: "{blob}"' for blob in tops.split()]
    name = name or tops.split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {fields} }}\n'


def convolution(bottom: str, top: str, fields: str, kind: str = "Convolution") -> str:
    return layer(kind, bottom, top, f"convolution_param {{ {fields} {FILLERS} }}")


def dense(bottom: str, top: str, fields: str) -> str:
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ {fields} {FILLERS} }}")


COMMON_LAYERS = [
    convolution("data", "conv", "num_output: 16 kernel_size: 3 pad: 1"),
    layer("BatchNorm", "conv", "conv", "batch_norm_param { moving_average_fraction: 0.9 }", "bn"),
    layer("Scale", "conv", "conv", "scale_param { bias_term: true }", "scale"),
    layer("ReLU", "conv", "conv", name="relu"),
    layer("LRN", "conv", "lrn", "lrn_param { local_size: 5 alpha: 0.5 }"),
    layer("Pooling", "lrn", "max", "pooling_param { pool: MAX kernel_size: 3 stride: 2 }"),
    convolution("max", "grouped", "num_output: 16 kernel_size: 3 pad: 2 dilation: 2 group: 2"),
    layer("PReLU", "grouped", "prelu"),
    layer("Eltwise", "max prelu", "sum", "eltwise_param { coeff: 1 coeff: 0.5 }"),
    convolution("sum", "up", "num_output: 6 kernel_size: 4 stride: 2", "Deconvolution"),
    layer("Crop", "up data", "crop", "crop_param { axis: 2 offset: 1 }"),
    layer("ELU", "crop", "elu"),
    layer("Slice", "elu", "left right", "slice_param { slice_point: 2 }"),
    layer("Sigmoid", "left", "sigmoid"),
    layer("Exp", "sigmoid", "exp", "exp_param { scale: 0.5 shift: -1 }"),
    layer("TanH", "right", "tanh"),
    layer("AbsVal", "tanh", "abs"),
    layer("Power", "abs", "power", "power_param { power: 2 scale: 0.5 shift: 0.1 }"),
    layer("Concat", "exp power", "concat"),
    convolution("concat", "wide", "num_output: 8 kernel_h: 1 kernel_w: 3 pad_h: 0 pad_w: 1"),
    layer("MVN", "wide", "mvn"),
    layer("BNLL", "mvn", "bnll"),
    layer("Pooling", "bnll", "mean", "pooling_param { pool: AVE kernel_size: 5 stride: 4 pad: 1 }"),
    layer("Flatten", "mean", "flat"),
    dense("flat", "hidden", "num_output: 12"),
    layer("Dropout", "hidden", "hidden", "dropout_param { dropout_ratio: 0.1 }", "drop"),
    dense("hidden", "score", f"num_output: {CLASSES}"),
    layer("Softmax", "score", "prob"),
]
COMMON_BLOBS = ["max", "sum", "crop", "concat", "mean", "score", "prob"]

# OpenCV is not asked for these. Its LRN within a channel gives other values than Caffe's.
CAFFE_LAYERS = [
    layer("LRN", "sum", "within", "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 }"),
    layer("Bias", "within", "bias"),
    layer("SPP", "bias", "spp", "spp_param { pyramid_height: 2 }"),
    layer("Reshape", "spp", "steps", "reshape_param { shape { dim: [0, 1, -1] } }"),
    layer(
        "DummyData",
        "",
        "goes_on",
        f"dummy_data_param {{ shape {{ dim: [{BATCH}, 1] }} data_filler {{ value: 1 }} }}",
    ),
    layer("LSTM", "steps goes_on", "lstm", f"recurrent_param {{ num_output: 6 {FILLERS} }}"),
    layer("RNN", "lstm goes_on", "rnn", f"recurrent_param {{ num_output: 5 {FILLERS} }}"),
    dense("rnn", "second", f"num_output: {CLASSES} transpose: true"),
]
CAFFE_BLOBS = ["data", *COMMON_BLOBS, "spp", "lstm", "second"]

NET = "".join(
    [
        layer(
            "Data",
            "",
            "data label",
            "transform_param { scale: 0.02 mean_value: 128 } "
            f'data_param {{ source: "images" backend: LMDB batch_size: {BATCH} }}',
        ),
        *COMMON_LAYERS,
        *CAFFE_LAYERS,
        layer("SoftmaxWithLoss", "score label", "loss"),
        layer("SoftmaxWithLoss", "second label", "second_loss"),
        layer("Silence", "prob", "", name="silence"),
    ]
)
INPUT = layer(
    "Input", "", "data", f"input_param {{ shape {{ dim: [{BATCH}, 3, {SIDE}, {SIDE}] }} }}"
)
SOLVER = f"""net: "net.prototxt" base_lr: 0.005 lr_policy: "fixed" momentum: 0.9
max_iter: {ITERATIONS} random_seed: 1 snapshot_prefix: "model" solver_mode: CPU"""


class Workshop:
    """A scratch folder in which both programs' tools run."""

    def __init__(self, folder: Path, tools: Path, caffe_extractor: Path) -> None:
        self.folder = folder
        self.tools = tools
        self.caffe_extractor = caffe_extractor

    def run(self, program: Path, *arguments: str) -> None:
        done = subprocess.run(
            [program, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{done.stderr}\nerror: {program} ended with status {done.returncode}")

    def make_store(self) -> None:
        """Noise, with a brighter band of rows for each class."""
        random = np.random.default_rng(1)
        lines = []
        for number in range(8 * BATCH):
            label = number % CLASSES
            image = random.integers(0, 160, (SIDE, SIDE, 3), dtype=np.uint8)
            image.reshape(CLASSES, -1)[label] += 90
            cv2.imwrite(str(self.folder / f"{number}.png"), image)
            lines.append(f"{number}.png {label}\n")
        (self.folder / "list").write_text("".join(lines))
        self.run(self.tools / "convert_imageset", "./", "list", "images")

    def train(self, snapshot_format: str) -> str:
        """Returns the name of the weights."""
        (self.folder / "net.prototxt").write_text(NET)
        (self.folder / "solver.prototxt").write_text(f"{SOLVER} snapshot_format: {snapshot_format}")
        self.run(self.tools / "caffe", "train", "--solver=solver.prototxt")
        suffix = ".h5" if snapshot_format == "HDF5" else ""
        return f"model_iter_{ITERATIONS}.caffemodel{suffix}"

    def ours(self, weights: str, net: str = "net.prototxt") -> Blobs:
        files = [f"{blob}.npy" for blob in CAFFE_BLOBS]
        arguments = [weights, net, ",".join(CAFFE_BLOBS), ",".join(files), "1", "npy"]
        self.run(self.tools / "extract_features", *arguments)
        return {blob: np.load(self.folder / f"{blob}.npy") for blob in CAFFE_BLOBS}

    def caffes(self, weights: str) -> Blobs:
        """Caffe writes stores of floats, which a net of Data layers turns into arrays."""
        stores = {blob: f"{weights}.{blob}" for blob in CAFFE_BLOBS}
        arguments = [weights, "net.prototxt", ",".join(stores), ",".join(stores.values())]
        self.run(self.caffe_extractor, *arguments, "1", "lmdb")
        (self.folder / "reader.prototxt").write_text(
            "".join(
                layer("Data", "", blob, f'data_param {{ source: "{store}" batch_size: {BATCH} }}')
                for blob, store in stores.items()
            )
        )
        return self.ours(weights, "reader.prototxt")

    def opencvs(self, weights: str, data: Array) -> Blobs:
        deploy = self.folder / "deploy.prototxt"
        deploy.write_text("".join([INPUT, *COMMON_LAYERS]))
        net = cv2.dnn.readNetFromCaffe(str(deploy), str(self.folder / weights))
        net.setInput(data)
        return dict(zip(COMMON_BLOBS, net.forward(COMMON_BLOBS), strict=True))


def agrees(who: str, theirs: Blobs, ours: Blobs) -> bool:
    print(f"{who}: the largest difference, and that over the blob's largest value")
    verdicts = []
    for blob, values in theirs.items():
        difference = np.abs(values.ravel() - ours[blob].ravel()).max()
        relative = difference / np.abs(values).max()
        verdicts.append(bool(relative <= TOLERANCE))  # Not for NaN, nor for a blob of zeros.
        print(f"  {blob:8}{difference:10.1e}{relative:10.1e}{'' if verdicts[-1] else '  FAILED'}")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder of our tools, such as build/tools")
    parser.add_argument("caffe_extractor", type=Path, help="BVLC Caffe's extract_features")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop(Path(folder), options.tools.absolute(), options.caffe_extractor.absolute())
        shop.make_store()
        binary = shop.train("BINARYPROTO")
        hdf5 = shop.train("HDF5")
        ours = shop.ours(binary)
        verdicts = [
            agrees("Caffe, from a .caffemodel", shop.caffes(binary), ours),
            agrees("Caffe, from a .caffemodel.h5", shop.caffes(hdf5), ours),
            agrees(f"OpenCV {cv2.__version__}", shop.opencvs(binary, ours["data"]), ours),
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
