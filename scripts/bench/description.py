"""A net as a tree of layers, from which both the prototxt and the PyTorch module are made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

# SGD's settings. The rate is low enough for no net to diverge on noise.
RATE = 1e-4
MOMENTUM = 0.9
WEIGHT_DECAY = 5e-4


@dataclass(frozen=True)
class Conv:
    outputs: int
    kernel: int
    stride: int = 1
    pad: int = 0
    groups: int = 1
    bias: bool = True
    fixed_filters: bool = False


@dataclass(frozen=True)
class Dense:
    outputs: int


@dataclass(frozen=True)
class Pool:
    """By default the output's size is rounded up, as in Caffe."""

    kernel: int
    stride: int
    pad: int = 0
    average: bool = False
    round_up: bool = True


@dataclass(frozen=True)
class GlobalAverage:
    pass


@dataclass(frozen=True)
class BatchNorm:
    """With a gain and an offset."""


@dataclass(frozen=True)
class Relu:
    """It works in place, so it must not start a branch. Nor must Dropout."""


@dataclass(frozen=True)
class Prelu:
    """With a slope for each channel. It works in place too."""


@dataclass(frozen=True)
class Gelu:
    """It works in place too."""


@dataclass(frozen=True)
class Dropout:
    ratio: float


@dataclass(frozen=True)
class Lrn:
    size: int
    alpha: float
    beta: float = 0.75
    within_channel: bool = False


@dataclass(frozen=True)
class Concat:
    """Joins the channels of branches that read one input. An empty branch passes it on."""

    branches: Sequence[Chain]


@dataclass(frozen=True)
class Residual:
    branch: Chain
    shortcut: Chain


Activation = Relu | Prelu | Gelu
Layer = (
    Conv | Dense | Pool | GlobalAverage | BatchNorm | Activation | Dropout | Lrn | Concat | Residual
)
Chain = Sequence[Layer]


@dataclass(frozen=True)
class Images:
    """Square records. If they are stored larger than `side`, they are cropped and mirrored."""

    channels: int
    side: int
    stored_side: int
    classes: int


@dataclass(frozen=True)
class Net:
    """Its layers end in one score for each class, and the loss is their cross-entropy."""

    images: Images
    batch: int
    layers: Chain


@dataclass(frozen=True)
class DeployedNet:
    """It takes one colour image. A softmax follows `scores`; a detector also has `boxes`."""

    height: int
    width: int
    layers: Chain
    scores: Chain = ()
    boxes: Chain = ()
