"""Writes what `caffe train` needs for a net: its prototxt, a solver and a store of noise.

For inference it writes only a prototxt.
"""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from bench import description as d
from bench.measure import output_of

NET = "net.prototxt"
DEPLOY = "deploy.prototxt"
SOLVER = "solver.prototxt"
STORE = "noise_lmdb"
# The store's pages count in caffe's resident size, and each record is a file at first.
STORE_BYTES = 16 << 20
MOST_RECORDS = 2048
XAVIER = 'weight_filler { type: "xavier" }'


class Prototxt:
    def __init__(self, name: str, net: d.Net | d.DeployedNet) -> None:
        self._counts = Counter[str]()
        self.text = f'name: "{name}"\n'
        if isinstance(net, d.Net):
            self._train(net)
        else:
            self._deploy(net)

    def _deploy(self, net: d.DeployedNet) -> None:
        shape = f"dim: 1 dim: 3 dim: {net.height} dim: {net.width}"
        self._add("Input", [], f"input_param {{ shape {{ {shape} }} }}", top="data")
        features = self._chain(net.layers, "data")
        self._add("Softmax", [self._chain(net.scores, features)])
        self._chain(net.boxes, features)

    def _train(self, net: d.Net) -> None:
        transform = "mean_value: 128 scale: 0.015625"
        if net.images.side < net.images.stored_side:
            transform += f" crop_size: {net.images.side} mirror: true"
        self.text += (
            'layer { name: "data" type: "Data" top: "data" top: "label"\n'
            f"        transform_param {{ {transform} }}\n"
            f'        data_param {{ source: "{STORE}" backend: LMDB batch_size: {net.batch} }} }}\n'
        )
        self._add("SoftmaxWithLoss", [self._chain(net.layers, "data"), "label"], top="loss")

    def _add(self, kind: str, bottoms: list[str], settings: str = "", top: str = "") -> str:
        """Returns the top, which by default has the layer's name."""
        self._counts[kind] += 1
        name = f"{kind.lower()}{self._counts[kind]}"
        blobs = "".join(f'bottom: "{bottom}" ' for bottom in bottoms) + f'top: "{top or name}"'
        rest = f"\n        {settings}" if settings else ""
        self.text += f'layer {{ name: "{name}" type: "{kind}" {blobs}{rest} }}\n'
        return top or name

    def _chain(self, layers: d.Chain, blob: str) -> str:
        for index, layer in enumerate(layers):
            blob = self._layer(layer, blob, is_shared=index == 0)
        return blob

    def _layer(self, layer: d.Layer, x: str, is_shared: bool) -> str:
        """If `is_shared`, another branch may read x, which then must not be overwritten."""
        match layer:
            case d.Conv(outputs, kernel, stride, pad, groups, bias, fixed_filters):
                fields = (
                    f"num_output: {outputs} kernel_size: {kernel} stride: {stride} pad: {pad} "
                    f"group: {groups} bias_term: {str(bias).lower()} {XAVIER}"
                )
                rate = "param { lr_mult: 0 } " if fixed_filters else ""
                return self._add("Convolution", [x], f"{rate}convolution_param {{ {fields} }}")
            case d.Dense(outputs):
                fields = f"num_output: {outputs} {XAVIER}"
                return self._add("InnerProduct", [x], f"inner_product_param {{ {fields} }}")
            case d.Pool(kernel, stride, pad, average, round_up):
                method = "AVE" if average else "MAX"
                fields = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}"
                fields += "" if round_up else " round_mode: FLOOR"
                return self._add("Pooling", [x], f"pooling_param {{ {fields} }}")
            case d.GlobalAverage():
                return self._add("Pooling", [x], "pooling_param { pool: AVE global_pooling: true }")
            case d.BatchNorm():
                y = self._add("BatchNorm", [x], top="" if is_shared else x)
                return self._add("Scale", [y], "scale_param { bias_term: true }", top=y)
            case d.Relu():
                return self._add("ReLU", [x], top=x)
            case d.Prelu():
                return self._add("PReLU", [x], top=x)
            case d.Gelu():
                return self._add("GELU", [x], top=x)
            case d.Dropout(ratio):
                settings = f"dropout_param {{ dropout_ratio: {ratio} }}"
                return self._add("Dropout", [x], settings, top=x)
            case d.Lrn(size, alpha, beta, within_channel):
                region = "WITHIN_CHANNEL" if within_channel else "ACROSS_CHANNELS"
                fields = f"local_size: {size} alpha: {alpha} beta: {beta} norm_region: {region}"
                return self._add("LRN", [x], f"lrn_param {{ {fields} }}")
            case d.Concat(branches):
                return self._add("Concat", [self._chain(branch, x) for branch in branches])
            case d.Residual(branch, shortcut):
                return self._add("Eltwise", [self._chain(shortcut, x), self._chain(branch, x)])


def _write_store(images: d.Images, convert_imageset: Path, folder: Path) -> None:
    side = images.stored_side
    size = images.channels * side * side
    is_grey = images.channels == 1
    header = f"{'P5' if is_grey else 'P6'} {side} {side} 255\n".encode()
    noise = random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "list.txt")
        with listing.open("w") as lines:
            for index in range(min(STORE_BYTES // size, MOST_RECORDS)):
                Path(scratch, f"{index}.pnm").write_bytes(header + noise.randbytes(size))
                print(f"{index}.pnm", noise.randrange(images.classes), file=lines)
        flags = ["--overwrite", "--gray" if is_grey else "--nogray"]
        output_of([str(convert_imageset), *flags, f"{scratch}/", str(listing), STORE], folder)


def write(name: str, net: d.Net, caffe: Path, folder: Path) -> None:
    """Paths in the files are relative to `folder`. The solver runs until it is stopped."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / NET).write_text(Prototxt(name, net).text)
    (folder / SOLVER).write_text(
        f'net: "{NET}"\nbase_lr: {d.RATE}\nlr_policy: "fixed"\nmomentum: {d.MOMENTUM}\n'
        f"weight_decay: {d.WEIGHT_DECAY}\ndisplay: 1\nmax_iter: 1000000000\nrandom_seed: 1\n"
        "snapshot_after_train: false\nsolver_mode: CPU\n"
    )
    _write_store(net.images, caffe.with_name("convert_imageset"), folder)


def learned_parameters(caffe: Path, folder: Path) -> int:
    """As caffe itself counts them, without BatchNorm's statistics."""
    summary = json.loads(output_of([str(caffe), "check", f"--model={NET}", "--json"], folder))
    return sum(layer["parameters"] for layer in summary["layers"] if layer["type"] != "BatchNorm")
