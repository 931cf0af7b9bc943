"""Classifying windows of images, as R-CNN does."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import io
from ._net_with_transformer import NetWithTransformer, Path


class _Span(NamedTuple):
    """Along one axis: the pixels of the image that a window shows, and where in the crop."""

    source: slice
    target: slice


def _span_with_context(first: float, last: float, extent: int, size: int, pad: int) -> _Span:
    """Widens [first, last] so that, once scaled to `size`, it has `pad` pixels on either side."""
    half = (last - first + 1) / 2
    reach = size / (size - 2 * pad) * half
    low, high = round(first + half - reach), round(first + half + reach)
    zoom = size / (high - low + 1)
    start, stop = max(low, 0), min(high, extent)
    offset = round((start - low) * zoom)
    end = min(offset + round((stop - start + 1) * zoom), size)
    return _Span(slice(start, max(start, stop)), slice(offset, end))


class Detector(NetWithTransformer):
    """Warps windows to the net's input and scores them.

    `context_pad` pixels on each side of that input show what surrounds the window. The other
    options are those of `io.Transformer`.
    """

    def __init__(
        self,
        model_file: Path,
        pretrained_file: Path,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def detect_windows(
        self, images_windows: Iterable[tuple[Path, Iterable[ArrayLike]]]
    ) -> list[dict[str, Any]]:
        """Takes files with their windows. Returns "filename", "window" and "prediction" of each."""
        detections: list[dict[str, Any]] = []
        color = self.crop_dims[2] != 1

        def crops() -> Iterator[NDArray[Any]]:
            for filename, windows in images_windows:
                image = io.load_image(filename, color)
                for window in windows:
                    detections.append({"window": window, "filename": filename})
                    yield self.crop(image, window)

        for index, prediction in enumerate(self._score_images(crops())):
            detections[index]["prediction"] = prediction
        return detections

    def detect_selective_search(self, image_fnames: Iterable[Path]) -> list[dict[str, Any]]:
        """Scores the windows that the package selective_search_ijcv_with_python proposes."""
        search = import_module("selective_search_ijcv_with_python")
        files = [os.path.abspath(name) for name in image_fnames]  # It works in another folder.
        windows = search.get_windows(files, cmd="selective_search_rcnn")
        return self.detect_windows(zip(files, windows, strict=True))

    def crop(self, im: NDArray[Any], window: ArrayLike) -> NDArray[Any]:
        """Cuts out (ymin, xmin, ymax, xmax). With context, the crop has the input's size."""
        top, left, bottom, right = np.asarray(window, float).tolist()
        if bottom < top or right < left:
            raise ValueError(f"the window {window!r} is not (ymin, xmin, ymax, xmax)")
        if self.context_pad:
            height, width = self.crop_dims[:2].tolist()
            rows = _span_with_context(top, bottom, im.shape[0], height, self.context_pad)
            columns = _span_with_context(left, right, im.shape[1], width, self.context_pad)
            part = im[rows.source, columns.source]
        else:
            top, left, bottom, right = (max(0, int(edge)) for edge in (top, left, bottom, right))
            part = im[top:bottom, left:right]
        if part.size == 0:
            raise ValueError(f"the window {window!r} holds no pixel of an image of {im.shape}")
        if not self.context_pad:
            return part
        canvas = np.full(self.crop_dims, self.crop_mean, np.float32)
        target = canvas[rows.target, columns.target]
        if target.size:
            target[...] = io.resize_image(part, target.shape[:2])
        return canvas

    def configure_crop(self, context_pad: int | None) -> None:
        """Sets the context, and `crop_mean`, which fills what lies outside the image."""
        name = self.inputs[0]
        shape = tuple(self.blobs[name].shape)[1:]
        self.crop_dims = np.array(shape)[np.argsort(self.transformer.transpose[name])]
        if context_pad and not 0 < 2 * context_pad < min(shape[1:]):
            raise ValueError(f"context_pad {context_pad} does not fit an input of {shape}")
        self.context_pad = context_pad
        if context_pad:
            # The mean is the image that preprocessing turns into zeros.
            self.crop_mean = self.transformer.deprocess(name, np.zeros(shape, np.float32))
