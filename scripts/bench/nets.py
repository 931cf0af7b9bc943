"""The benchmark's nets."""

from bench.description import (
    BatchNorm,
    Chain,
    Concat,
    Conv,
    Dense,
    DeployedNet,
    Dropout,
    Gelu,
    GlobalAverage,
    Images,
    Layer,
    Lrn,
    Net,
    Pool,
    Prelu,
    Relu,
    Residual,
)

MNIST = Images(channels=1, side=28, stored_side=28, classes=10)
CIFAR = Images(channels=3, side=32, stored_side=32, classes=10)
IMAGENET = Images(channels=3, side=224, stored_side=256, classes=1000)
IMAGENET_227 = Images(channels=3, side=227, stored_side=256, classes=1000)


def conv_relu(outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Chain:
    return [Conv(outputs, kernel, stride, kernel // 2, groups), Relu()]


def conv_norm(outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Chain:
    return [Conv(outputs, kernel, stride, kernel // 2, groups, bias=False), BatchNorm()]


def lenet() -> Net:
    features: Chain = [Conv(20, 5), Pool(2, 2), Conv(50, 5), Pool(2, 2)]
    return Net(MNIST, 64, [*features, Dense(500), Relu(), Dense(10)])


def cifar10_full() -> Net:
    lrn = Lrn(3, 5e-5, within_channel=True)
    layers: list[Layer] = [Conv(32, 5, pad=2), Pool(3, 2), Relu(), lrn]
    layers += [*conv_relu(32, 5), Pool(3, 2, average=True), lrn]
    layers += [*conv_relu(64, 5), Pool(3, 2, average=True), Dense(10)]
    return Net(CIFAR, 100, layers)


def resnet20() -> Net:
    layers = [*conv_norm(16, 3), Relu()]
    for width, first_stride in ((16, 1), (32, 2), (64, 2)):
        for stride in (first_stride, 1, 1):
            branch = [*conv_norm(width, 3, stride), Relu(), *conv_norm(width, 3)]
            layers += [Residual(branch, conv_norm(width, 1, 2) if stride == 2 else []), Relu()]
    return Net(CIFAR, 128, [*layers, GlobalAverage(), Dense(10)])


def inception(one: int, three: tuple[int, int], five: tuple[int, int], pooled: int) -> Layer:
    """A pair is the width of a 1x1 reduction, and of the convolution after it."""
    return Concat(
        [
            conv_relu(one, 1),
            [*conv_relu(three[0], 1), *conv_relu(three[1], 3)],
            [*conv_relu(five[0], 1), *conv_relu(five[1], 5)],
            [Pool(3, 1, pad=1), *conv_relu(pooled, 1)],
        ]
    )


def googlenet() -> Net:
    """Without the auxiliary classifiers."""
    layers = [*conv_relu(64, 7, stride=2), Pool(3, 2), Lrn(5, 1e-4)]
    layers += [*conv_relu(64, 1), *conv_relu(192, 3), Lrn(5, 1e-4), Pool(3, 2)]
    layers += [
        inception(64, (96, 128), (16, 32), 32),
        inception(128, (128, 192), (32, 96), 64),
        Pool(3, 2),
        inception(192, (96, 208), (16, 48), 64),
        inception(160, (112, 224), (24, 64), 64),
        inception(128, (128, 256), (24, 64), 64),
        inception(112, (144, 288), (32, 64), 64),
        inception(256, (160, 320), (32, 128), 128),
        Pool(3, 2),
        inception(256, (160, 320), (32, 128), 128),
        inception(384, (192, 384), (48, 128), 128),
    ]
    return Net(IMAGENET, 16, [*layers, GlobalAverage(), Dropout(0.4), Dense(1000)])


def resnet50() -> Net:
    """The original form, whose strides are in the 1x1 convolutions."""
    layers = [*conv_norm(64, 7, stride=2), Relu(), Pool(3, 2)]
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            branch = [*conv_norm(width, 1, stride), Relu(), *conv_norm(width, 3), Relu()]
            branch += conv_norm(4 * width, 1)
            shortcut = conv_norm(4 * width, 1, stride) if block == 0 else []
            layers += [Residual(branch, shortcut), Relu()]
    return Net(IMAGENET, 16, [*layers, GlobalAverage(), Dense(1000)])


def alexnet() -> Net:
    layers: list[Layer] = [Conv(96, 11, stride=4), Relu(), Lrn(5, 1e-4), Pool(3, 2)]
    layers += [*conv_relu(256, 5, groups=2), Lrn(5, 1e-4), Pool(3, 2), *conv_relu(384, 3)]
    layers += [*conv_relu(384, 3, groups=2), *conv_relu(256, 3, groups=2), Pool(3, 2)]
    hidden: Chain = [Dense(4096), Relu(), Dropout(0.5)]
    return Net(IMAGENET_227, 32, [*layers, *hidden, *hidden, Dense(1000)])


def odd_vgg() -> Net:
    """No width fills a vector, and most of its images (67, 34, 17, 9) fill no tile."""
    layers: list[Layer] = []
    for width, depth in ((27, 2), (53, 2), (107, 3), (211, 3)):
        layers += [*conv_relu(width, 3)] * depth + [Pool(2, 2)]
    layers += [Dense(509), Relu(), Dropout(0.5), Dense(101)]
    return Net(Images(channels=3, side=67, stored_side=75, classes=101), 32, layers)


def squeezenet() -> Net:
    """Version 1.1."""
    layers: list[Layer] = [Conv(64, 3, stride=2), Relu()]
    for squeezed_widths in ((16, 16), (32, 32), (48, 48, 64, 64)):
        layers.append(Pool(3, 2))
        for width in squeezed_widths:
            expanded = Concat([conv_relu(4 * width, 1), conv_relu(4 * width, 3)])
            layers += [*conv_relu(width, 1), expanded]
    return Net(IMAGENET_227, 16, [*layers, Dropout(0.5), *conv_relu(1000, 1), GlobalAverage()])


def mobilenet() -> Net:
    """Version 1, at full width."""
    width = 32
    layers = [*conv_norm(width, 3, stride=2), Relu()]
    stages = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
    for outputs, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            layers += [*conv_norm(width, 3, stride, groups=width), Relu()]
            layers += [*conv_norm(outputs, 1), Relu()]
            width = outputs
    return Net(IMAGENET, 16, [*layers, GlobalAverage(), Dense(1000)])


def densenet() -> Net:
    """DenseNet-BC with 100 layers and growth 12."""

    def norm_conv(outputs: int, kernel: int) -> Chain:
        return [BatchNorm(), Relu(), Conv(outputs, kernel, pad=kernel // 2, bias=False)]

    growth, depth = 12, 16
    width = 2 * growth
    layers: list[Layer] = [Conv(width, 3, pad=1, bias=False)]
    for block in range(3):
        if block > 0:
            width //= 2
            layers += [*norm_conv(width, 1), Pool(2, 2, average=True)]
        layers += [Concat([[], [*norm_conv(4 * growth, 1), *norm_conv(growth, 3)]])] * depth
        width += depth * growth
    return Net(CIFAR, 16, [*layers, BatchNorm(), Relu(), GlobalAverage(), Dense(10)])


def resnet18() -> Net:
    layers = [*conv_norm(64, 7, stride=2), Relu(), Pool(3, 2)]
    for width, first_stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        for stride in (first_stride, 1):
            branch = [*conv_norm(width, 3, stride), Relu(), *conv_norm(width, 3)]
            layers += [Residual(branch, conv_norm(width, 1, 2) if stride == 2 else []), Relu()]
    return Net(IMAGENET, 16, [*layers, GlobalAverage(), Dense(1000)])


def cifar10_94() -> Net:
    """The net of examples/cifar10/train_94.sh, with gains in its BatchNorms and a last bias."""
    layers: list[Layer] = [Conv(24, 2, fixed_filters=True), Gelu()]
    for width in (64, 256, 256):
        layers += [Conv(width, 3, pad=1, bias=False), Pool(2, 2, round_up=False), BatchNorm()]
        layers += [Gelu(), *conv_norm(width, 3), Gelu()]
    return Net(CIFAR, 500, [*layers, Pool(3, 3), Dense(10)])


def pnet() -> DeployedNet:
    """The first stage of the face detector MTCNN, on one level of its pyramid."""
    layers: Chain = [Conv(10, 3), Prelu(), Pool(2, 2), Conv(16, 3), Prelu(), Conv(32, 3), Prelu()]
    return DeployedNet(240, 320, layers, scores=[Conv(2, 1)], boxes=[Conv(4, 1)])


def deployed(net: Net) -> DeployedNet:
    return DeployedNet(net.images.side, net.images.side, net.layers)


DEPLOYED_NETS = {
    "resnet18": deployed(resnet18()),
    "resnet50": deployed(resnet50()),
    "googlenet": deployed(googlenet()),
    "squeezenet": deployed(squeezenet()),
    "mobilenet": deployed(mobilenet()),
    "pnet": pnet(),
}

NETS = {
    describe.__name__: describe()
    for describe in (
        *(lenet, cifar10_full, resnet20, googlenet, resnet50),
        *(alexnet, odd_vgg, squeezenet, mobilenet, densenet, resnet18, cifar10_94),
    )
}
