"""How the positions in one top of a NetSpec relate to those in another, and cropping by that.

A map is (axis, scale, shift). On the axes after `axis`, position x becomes scale * x + shift.
The axis is None for a layer that moves nothing.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]
_IDENTITY: Map = (None, 1, 0)

# The layer types that move nothing. A script may add its own.
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "PReLU", "Power", "ReLU", "Sigmoid"),
    *("GELU", "HardSigmoid", "HardSwish", "Swish", "TanH", "Threshold"),
    *("GroupNorm", "LayerNorm", "StochasticDepth"),
    *("BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Scale", "Split"),
]


class UndefinedMapException(Exception):
    """The layer's top has no positions that match its bottom's."""


class AxisMismatchException(Exception):
    """Two maps start at different axes."""


def _settings(fn: Function, block: str) -> dict[str, Any]:
    return {**fn.params, **fn.params.get(block, {})}


def conv_params(fn: Function) -> tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Returns the axis, stride, dilated kernel size and pad of a convolution or a pooling."""
    settings = _settings(fn, "pooling_param" if fn.type_name == "Pooling" else "convolution_param")

    def per_axis(name: str, default: int | None) -> NDArray[Any]:
        pair = [f"{name.removesuffix('_size')}_{axis}" for axis in "hw"]
        if any(key in settings for key in pair):
            return np.array([settings.get(key, default) for key in pair])
        if name not in settings and default is None:  # As in global pooling.
            raise UndefinedMapException(f"the {fn.type_name} layer has no {name}")
        return np.array(settings.get(name, default), ndmin=1)

    extent = per_axis("dilation", 1) * (per_axis("kernel_size", None) - 1) + 1
    return settings.get("axis", 1), per_axis("stride", 1), extent, per_axis("pad", 0)


def crop_params(fn: Function) -> tuple[int, NDArray[Any]]:
    """Returns the axis and the offset of a Crop layer."""
    settings = _settings(fn, "crop_param")
    return settings.get("axis", 2), np.array(settings.get("offset", 0), ndmin=1)


def coord_map(fn: Function) -> Map:
    """Returns the map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"a {fn.type_name} layer has no map of positions")
    axis, stride, extent, pad = conv_params(fn)
    first_centre = (extent - 1) / 2 - pad
    if fn.type_name == "Deconvolution":
        return axis, stride, first_centre
    return axis, 1 / stride, -first_centre / stride


def compose(base_map: Map, next_map: Map) -> Map:
    """Returns the map that applies `next_map`, and then `base_map`."""
    (axis, scale, shift), (next_axis, next_scale, next_shift) = base_map, next_map
    if None not in (axis, next_axis) and axis != next_axis:
        raise AxisMismatchException(f"one map starts after axis {axis}, and one after {next_axis}")
    return next_axis if axis is None else axis, scale * next_scale, scale * next_shift + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """Yields `top` and, nearest first, each top that leads to it, with the map from that one."""
    seen = {top}
    queue = deque([(top, _IDENTITY)])
    while queue:
        current, onward = queue.popleft()
        yield current, onward
        try:
            step = coord_map(current.fn)
        except UndefinedMapException:
            continue
        # The second bottom of a Crop gives only a size.
        for bottom in current.fn.inputs[: 1 if current.fn.type_name == "Crop" else None]:
            if bottom not in seen:
                seen.add(bottom)
                queue.append((bottom, compose(onward, step)))


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Returns the map from one top to another, by way of a top that leads to both."""
    to_source = dict(_ancestors(top_from))
    for ancestor, to_target in _ancestors(top_to):
        if ancestor in to_source:
            return compose(to_target, inverse(to_source[ancestor]))
    raise RuntimeError("the two tops are not connected by layers that keep positions")


def crop(top_from: Top, top_to: Top) -> Any:
    """Returns the top of a Crop layer that cuts `top_from` to line up with `top_to`.

    Raises AssertionError, as pycaffe does, if no crop can do that.
    """
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = np.round(np.atleast_1d(-shift)).astype(int)
    if not np.allclose(scale, 1):
        raise AssertionError(f"cannot crop: the tops differ in scale by {scale}")
    if not np.allclose(offset, -shift, rtol=0):
        raise AssertionError(f"cannot crop: the offset {-shift} is not whole")
    if (offset < 0).any():
        raise AssertionError(f"cannot crop: the offset {offset} is negative; pad the input more")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.tolist()}
    return layers.Crop(top_from, top_to, crop_param=settings)
