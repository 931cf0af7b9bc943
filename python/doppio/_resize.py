"""Resizing and cropping images of height x width x channels.

pycaffe leaves resizing to scikit-image, whose results have changed from version to version. These
are those of scikit-image 0.15.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Size = Sequence[int] | NDArray[Any]


def resize_image(im: ArrayLike, new_dims: Size, interp_order: int = 1) -> NDArray[np.float32]:
    """Resizes to `new_dims`, a height and a width. Order 0 is nearest, 1 linear and 3 cubic.

    Images of 1 or 3 channels are blurred before they shrink, and their outer edges line up with
    the result's. Others are not blurred, and the centres of their corner pixels line up.
    """
    image = np.asarray(im)
    if image.ndim == 2:
        return resize_image(image[:, :, np.newaxis], new_dims, interp_order)[:, :, 0]
    if image.ndim != 3 or image.size == 0:
        raise ValueError(f"an image is height x width x channels, but the shape is {image.shape}")
    # Scripts also pass the whole shape of another image.
    if len(new_dims) < 2 or min(new_dims) < 1 or tuple(new_dims[2:]) not in ((), image.shape[2:]):
        raise ValueError(f"new_dims must be a height and a width, but is {tuple(new_dims)}")
    if interp_order not in range(6):
        raise ValueError(f"interp_order must be from 0 to 5, but is {interp_order}")

    size = (int(new_dims[0]), int(new_dims[1]))
    if size == image.shape[:2]:
        return image.astype(np.float32)
    if image.shape[2] in (1, 3):
        return _resize_picture(image, size, interp_order).astype(np.float32)
    if image.dtype.kind not in "iu":  # Integers stay so, and are thus rounded as in pycaffe.
        image = image.astype(np.float64)
    return _spline_zoom(image, size, interp_order, align_edges=False).astype(np.float32)


def _resize_picture(image: NDArray[Any], size: tuple[int, int], order: int) -> NDArray[Any]:
    if image.dtype != np.float32:
        image = image.astype(np.float64)
    if order < 2:  # Each pass leaves less for the next one to blur.
        for axis, length in enumerate(size):
            image = _resample(_blur(image, axis, length), axis, length, order)
        return image
    image = _blur(_blur(image, 0, size[0]), 1, size[1])
    if order == 3:
        result = _resample(_resample(image, 0, size[0], order), 1, size[1], order)
    else:
        result = _spline_zoom(image, size, order, align_edges=True)
    return np.asarray(result.clip(image.min(), image.max()))


def _blur(image: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    """Removes the detail that would alias once the axis has shrunk to `length`."""
    sigma = (image.shape[axis] / length - 1) / 2
    if sigma <= 0:
        return image
    from scipy import ndimage

    return np.asarray(ndimage.gaussian_filter1d(image, sigma, axis, mode="mirror"))


def _spline_zoom(
    image: NDArray[Any], size: tuple[int, int], order: Any, align_edges: bool
) -> NDArray[Any]:
    from scipy import ndimage

    factors = np.divide(size, image.shape[:2])
    planes = [
        ndimage.zoom(plane, factors, order=order, mode="mirror", grid_mode=align_edges)
        for plane in np.moveaxis(image, 2, 0)
    ]
    return np.stack(planes, axis=2)


def _resample(image: NDArray[Any], axis: int, length: int, order: int) -> NDArray[Any]:
    """Interpolates along one axis. The cubic is Catmull-Rom's, which SciPy does not have."""
    old = image.shape[axis]
    centres = (np.arange(length) + 0.5) * old / length - 0.5
    if order == 0:
        return np.asarray(image.take(np.floor(centres + 0.5).astype(int), axis))

    radius = (order + 1) // 2
    taps = np.floor(centres).astype(int) + np.arange(1 - radius, 1 + radius)[:, np.newaxis]
    d = np.abs(taps - centres)
    if order == 1:
        weights = 1 - d
    else:
        weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    mirrored = np.pad(np.arange(old), radius, mode="reflect")[taps + radius]

    # Weights that span the channels let NumPy multiply whole rows at a time.
    inner = (1, 1) if axis == 0 else (image.shape[2],)
    weights = weights.astype(image.dtype).repeat(inner[0], 1).reshape(len(taps), length, *inner)
    result: NDArray[Any] = image.take(mirrored[0], axis) * weights[0]
    for indices, weight in zip(mirrored[1:], weights[1:], strict=True):
        result += image.take(indices, axis) * weight
    return result


def five_crops(image: NDArray[Any], crop_dims: Size) -> list[NDArray[Any]]:
    """Returns views of the four corners, row by row, and then of the centre."""
    height, width = (int(length) for length in crop_dims)
    down, across = image.shape[0] - height, image.shape[1] - width
    if down < 0 or across < 0:
        raise ValueError(f"cannot crop {height}x{width} from an image of shape {image.shape}")
    origins = [(0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)]
    return [image[y : y + height, x : x + width] for y, x in origins]


def oversample(images: Iterable[ArrayLike], crop_dims: Size) -> NDArray[np.float32]:
    """Returns ten crops of each image: its corners and its centre, and then those mirrored."""
    crops = []
    for image in images:
        plain = five_crops(np.asarray(image), crop_dims)
        crops += plain + [crop[:, ::-1] for crop in plain]
    return np.array(crops, np.float32)
