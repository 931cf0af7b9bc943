"""Imports one model of each family from PyTorch, and compares scores and gradients with PyTorch's.

`scripts/full_check.sh imports` runs it, in a Python that has torch, torchvision, timm, onnxscript
and safetensors. The weights are random. Both of PyTorch's exporters write each model for a batch of
one, and the imported nets run a larger one. Nets of stock layers also run in BVLC Caffe.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from safetensors.torch import save_file  # type: ignore[import-not-found, unused-ignore]
from torch import nn
from torchvision import models  # type: ignore[import-not-found, unused-ignore]

Array = Any  # None of these packages is installed where types are checked.
Model = Any

RUNNER = Path(__file__).with_name("run_imported.py")
BATCH = 3
TOLERANCE = 1e-4  # Of the largest score, or of the largest gradient of any weight.


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    """Has each of the usual ways up. With an odd side, the skip connections need padding."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(self.block(i, o) for i, o in ((3, 8), (8, 16), (16, 32)))
        self.bottom = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.GroupNorm(4, 32), nn.GELU())
        self.rise = nn.ModuleList(
            [
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
                nn.ConvTranspose2d(16, 16, 2, stride=2),
                nn.Upsample(scale_factor=2, mode="nearest"),
            ]
        )
        self.up = nn.ModuleList(self.block(i, o) for i, o in ((64, 16), (32, 8), (16, 8)))
        self.head = nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> Model:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x: Array) -> Array:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for rise, block, skip in zip(self.rise, self.up, reversed(skips), strict=True):
            x = rise(x)
            rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
            x = block(torch.cat([skip, nn.functional.pad(x, [0, columns, 0, rows])], 1))
        return self.head(x)


def of_timm(name: str) -> Callable[[], Model]:
    return lambda: timm.create_model(name, num_classes=10)


# Each model with the side of its input.
MODELS: dict[str, tuple[Callable[[], Model], int]] = {
    "resnet18": (models.resnet18, 64),
    "seresnext26d": (of_timm("seresnext26d_32x4d"), 72),
    "densenet121": (models.densenet121, 64),
    "inception_v3": (of_timm("inception_v3"), 107),
    "googlenet": (
        lambda: models.googlenet(aux_logits=False, transform_input=True, init_weights=False),
        64,
    ),
    "mobilenet_v2": (models.mobilenet_v2, 64),
    "mobilenet_v3": (models.mobilenet_v3_small, 64),
    "efficientnet_b0": (of_timm("tf_efficientnet_b0"), 64),
    "regnet_y": (models.regnet_y_400mf, 64),
    "shufflenet_v2": (models.shufflenet_v2_x0_5, 64),
    "convnext_tiny": (models.convnext_tiny, 64),
    "convnextv2_atto": (of_timm("convnextv2_atto"), 64),
    "unet": (UNet, 42),
}
WITH_GRADIENTS = ["resnet18", "mobilenet_v3", "convnext_tiny", "unet"]


def randomized(name: str) -> Model:
    """Returns the model with no weight at a neutral value, and with statistics that fit it."""
    torch.manual_seed(1)
    make, side = MODELS[name]
    model = make()
    for parameter in model.parameters():
        if parameter.squeeze().dim() == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    for each in model.modules():
        if type(each).__name__ in ("Dropout", "StochasticDepth"):
            each.p = 0.0
    for norm in norms:
        norm.momentum = 1.0
        # Where half of all values are cut off, a deep random net multiplies each rounding error.
        norm.bias.data += 0.5
    with torch.no_grad():
        model.train()(torch.randn(16, 3, side, side))
    for norm in norms:
        norm.momentum = 0.1
    return model.eval()


def export(name: str, folder: Path) -> None:
    """Writes the model in each form, and what PyTorch computes with it in double precision."""
    model, side = randomized(name), MODELS[name][1]
    sample = (torch.randn(1, 3, side, side),)
    torch.onnx.export(model, sample, folder / "dynamo.onnx", verbose=False)
    torch.onnx.export(
        model,
        sample,
        folder / "script.onnx",
        dynamo=False,
        do_constant_folding=False,  # It would fold BatchNorm away.
        input_names=["data"],
        dynamic_axes={"data": [0]},
    )
    save_file(model.state_dict(), folder / "model.safetensors")
    x = torch.randn(BATCH, 3, side, side)
    np.savez(folder / "scores.npz", x=x.numpy(), y=model.double()(x.double()).detach().numpy())


def away_from_kinks(model: Model, side: int) -> Array:
    """Returns a batch whose activations keep clear of the points where their slopes jump.

    A value that rounding puts on the other side of one changes the gradients by about 1e-3.
    """
    distances: list[float] = []
    for each in model.modules():
        if isinstance(each, nn.ReLU | nn.Hardswish | nn.Hardsigmoid):
            kink = 0 if isinstance(each, nn.ReLU) else 3
            each.register_forward_pre_hook(
                lambda _, x, kink=kink: distances.append((x[0].abs() - kink).abs().min().item())
            )

    def clearance(x: Array) -> float:
        distances.clear()
        with torch.no_grad():
            model(x.double())
        return min(distances)

    batches = [torch.randn(BATCH, 3, side, side) for _ in range(30)]
    has_kinks = any(isinstance(each, nn.ReLU) for each in model.modules())
    return max(batches, key=clearance) if has_kinks else batches[0]


def record_gradients(name: str, folder: Path) -> None:
    model = randomized(name).double().train()
    x = away_from_kinks(model, MODELS[name][1])
    y = model(x.double())
    dy = torch.randn(y.shape)
    y.backward(dy.double())
    np.savez(folder / "training.npz", x=x.numpy(), dy=dy.numpy())
    gradients = {key: value.grad.float().numpy() for key, value in model.named_parameters()}
    np.savez(folder / "gradients.npz", **gradients)


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.failures = 0

    def report(self, what: str, error: float) -> None:
        passes = error < TOLERANCE
        self.failures += not passes
        print(f"{what:<64} {error:.1e}{'' if passes else '  FAILED'}", flush=True)

    def run(self, net: Path, weights: Path, given: Path, in_caffe: bool = False) -> Array:
        result = net.with_name("result.npz")
        python = [self.options.pycaffe_python, "-E"] if in_caffe else [self.options.doppio_python]
        environment = {"PYTHONPATH": str(self.options.build / "python"), "GLOG_minloglevel": "2"}
        subprocess.run(
            [*python, RUNNER, net, weights, given, result], check=True, env=os.environ | environment
        )
        return np.load(result)

    def scores(self, what: str, net: Path, weights: Path, in_caffe: bool = False) -> None:
        given = net.with_name("scores.npz")
        expected, actual = np.load(given)["y"], self.run(net, weights, given, in_caffe)["y"]
        self.report(what, np.abs(actual - expected).max() / np.abs(expected).max())

    def gradients(self, what: str, net: Path) -> None:
        given = self.run(net, net.with_suffix(".caffemodel"), net.with_name("training.npz"))
        expected = dict(np.load(net.with_name("gradients.npz")))
        errors = []
        for key, gradient in expected.items():
            layer, _, kind = key.rpartition(".")
            if kind not in ("weight", "bias"):
                layer = key
            elif f"{layer}/scale:0" in given:
                layer += "/scale"
            actual = given[f"{layer}:{int(kind == 'bias')}"]
            errors.append(np.abs(actual.ravel() - gradient.ravel()).max())
        self.report(what, np.max(errors) / max(np.abs(each).max() for each in expected.values()))

    def check(self, name: str, folder: Path) -> None:
        for exporter, stock in (("dynamo", True), ("script", False)):
            net = folder / f"{exporter}.prototxt"
            command = [self.options.build / "tools/caffe", "import", f"--stock_layers={stock}"]
            files = [f"--model={folder / exporter}.onnx", f"--output={net}"]
            done = subprocess.run([*command, *files], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                print(done.stderr)
                self.report(f"{name}, {exporter}: import", np.inf)
                continue
            self.scores(f"{name}, {exporter}: scores", net, net.with_suffix(".caffemodel"))
            if stock and "BVLC Caffe 1.0 has all" in done.stderr:
                what = f"{name}, {exporter}: scores in BVLC Caffe"
                self.scores(what, net, net.with_suffix(".caffemodel"), in_caffe=True)
            if not stock and name in WITH_GRADIENTS:
                self.gradients(f"{name}, {exporter}: gradients", net)
                weights = folder / "model.safetensors"
                self.scores(f"{name}, {exporter}: scores with safetensors", net, weights)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--doppio_python", required=True, help="one that can import the build's")
    parser.add_argument("--pycaffe_python", required=True, help="one that has BVLC Caffe")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports between runs")
    parser.add_argument("models", nargs="*", default=list(MODELS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    comparison = Comparison(options)
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / name
            if not (folder / "scores.npz").exists():
                folder.mkdir(parents=True, exist_ok=True)
                export(name, folder)
            if name in WITH_GRADIENTS and not (folder / "gradients.npz").exists():
                record_gradients(name, folder)
            comparison.check(name, folder)
    return 1 if comparison.failures else 0


if __name__ == "__main__":
    sys.exit(main())
