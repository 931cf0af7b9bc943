"""Prints the milliseconds that eager PyTorch takes for a training step of an example net.

The batch is already on the device and the loss is never read, which both favour PyTorch.
"""

import argparse
import time
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

nn = torch.nn
Module = Any  # PyTorch is not installed where types are checked.
Tensor = Any


class WithinChannelLrn(nn.Module):  # type: ignore[misc, name-defined, unused-ignore]
    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + 5e-5 * nn.functional.avg_pool2d(x * x, 3, 1, 1)) ** -0.75


class Residual(nn.Module):  # type: ignore[misc, name-defined, unused-ignore]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), relu(), conv_norm(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


def relu() -> Module:
    return nn.ReLU(inplace=True)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def lenet() -> list[Module]:
    features = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)]
    return [*features, nn.Flatten(), nn.Linear(800, 500), relu(), nn.Linear(500, 10)]


def cifar10_features(lrn: bool) -> list[Module]:
    norm = [WithinChannelLrn()] if lrn else []
    # Caffe rounds the size of a pooling's output up.
    maximum, mean = nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(3, 2, ceil_mode=True)
    first = [nn.Conv2d(3, 32, 5, padding=2), maximum, relu(), *norm]
    second = [nn.Conv2d(32, 32, 5, padding=2), relu(), mean, *norm]
    return [*first, *second, nn.Conv2d(32, 64, 5, padding=2), relu(), mean, nn.Flatten()]


def cifar10_quick() -> list[Module]:
    return [*cifar10_features(lrn=False), nn.Linear(1024, 64), nn.Linear(64, 10)]


def cifar10_full() -> list[Module]:
    return [*cifar10_features(lrn=True), nn.Linear(1024, 10)]


def resnet20() -> list[Module]:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = [Residual(widths[i], widths[i + 1]) for i in range(9)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return [conv_norm(3, 16, 3, 1), relu(), *blocks, *head]


NETS = {net.__name__: net for net in (lenet, cifar10_quick, cifar10_full, resnet20)}


def step_milliseconds(name: str, batch: int, steps: int, device: str) -> float:
    net = nn.Sequential(*NETS[name]()).to(device)
    solver = torch.optim.SGD(net.parameters(), lr=1e-3, momentum=0.9, weight_decay=5e-4)
    images = torch.randn(batch, *((1, 28, 28) if name == "lenet" else (3, 32, 32)), device=device)
    labels = torch.randint(10, (batch,), device=device)

    def run() -> float:
        start = time.perf_counter()
        for _ in range(steps):
            solver.zero_grad()
            nn.functional.cross_entropy(net(images), labels).backward()
            solver.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / steps

    run()  # Warms up, and lets cuDNN choose its algorithms.
    return run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=NETS)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    # PyTorch's convolutions use TF32 by default, and ours do not.
    for label, tf32 in (("fp32", False), ("tf32", True)):
        torch.backends.cudnn.allow_tf32 = tf32
        print(f"{label} {step_milliseconds(args.net, args.batch, args.steps, args.device):.3f}")


if __name__ == "__main__":
    main()
