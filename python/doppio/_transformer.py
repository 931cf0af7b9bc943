"""pycaffe's Transformer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._resize import resize_image


class Transformer:
    """Turns images into a net's inputs, and back. `inputs` maps a blob's name to its shape.

    The steps are: resize, transpose, swap channels, multiply by the raw scale, subtract the mean,
    multiply by the input scale, and divide by the standard deviation. Each but the first is taken
    only if it was set.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, NDArray[Any]] = {}
        self.input_scale: dict[str, float] = {}
        self.std: dict[str, NDArray[Any]] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> NDArray[np.float32]:
        """Returns a new array for one sample of `in_`, from height x width x channels."""
        size = self._sample_shape(in_)[1:]
        sample = np.array(data, np.float32)
        if len(size) == 2 and sample.shape[:2] != size:
            sample = resize_image(sample, size)
        if (axes := self.transpose.get(in_)) is not None:
            sample = (np.atleast_3d(sample) if len(axes) == 3 else sample).transpose(axes)
        if (channels := self.channel_swap.get(in_)) is not None:
            sample = sample[list(channels)]
        if (scale := self.raw_scale.get(in_)) is not None:
            sample *= scale
        if (mean := self.mean.get(in_)) is not None:
            sample -= mean
        if (scale := self.input_scale.get(in_)) is not None:
            sample *= scale
        if (std := self.std.get(in_)) is not None:
            sample /= std
        return sample

    def deprocess(self, in_: str, data: ArrayLike) -> NDArray[Any]:
        """Undoes `preprocess`, all but the resizing, for one sample or a batch of one."""
        self._sample_shape(in_)
        given = np.asarray(data)
        sample = given.astype(np.result_type(given.dtype, np.float32)).squeeze()
        axes, channels = self.transpose.get(in_), self.channel_swap.get(in_)
        mean, std = self.mean.get(in_), self.std.get(in_)
        by_channel = channels is not None or any(
            values is not None and np.ndim(values) == 3 for values in (mean, std)
        )
        if sample.ndim < 3 and (by_channel or (axes is not None and len(axes) == 3)):
            sample = sample.reshape((1, *given.shape)[-3:])  # These steps need all three axes.
        if std is not None:
            sample *= std
        if (scale := self.input_scale.get(in_)) is not None:
            sample /= scale
        if mean is not None:
            sample += mean
        if (scale := self.raw_scale.get(in_)) is not None:
            sample /= scale
        if channels is not None:
            sample = sample[np.argsort(channels)]
        return sample if axes is None else sample.transpose(np.argsort(axes))

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) turns height x width x channels into channels x height x width."""
        axes = len(self._sample_shape(in_))
        if len(order) != axes:
            raise ValueError(f'a sample of "{in_}" has {axes} axes, but the order is {order}')
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR. The channels are the first axis after transposing."""
        channels = self._sample_shape(in_)[0]
        if len(order) != channels:
            raise ValueError(f'"{in_}" has {channels} channels, but the order is {order}')
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiplies before the mean is subtracted; 255 for a net that was trained on bytes."""
        self._sample_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Takes a value for each channel, or an image, channels first, which is resized to fit."""
        shape = self._sample_shape(in_)
        values = np.asarray(mean)
        if values.ndim == 1:
            values = values[:, np.newaxis, np.newaxis]
        elif values.ndim == 4 and len(values) == 1:  # As a .binaryproto holds it.
            values = values[0]
        if values.ndim != 2 and (values.ndim != 3 or len(values) != shape[0]):
            raise ValueError(
                f'a mean of shape {np.shape(mean)} does not fit "{in_}", whose samples are {shape}'
                "\n  fix: give one value for each channel, or channels x height x width"
            )
        if values.shape[-2:] not in (shape[1:], (1, 1)):
            if values.ndim == 2:
                values = resize_image(values, shape[1:])
            else:
                values = resize_image(values.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiplies after the mean is subtracted."""
        self._sample_shape(in_)
        self.input_scale[in_] = scale

    def set_std(self, in_: str, std: ArrayLike) -> None:
        """Divides in the end, by one value or by one for each channel."""
        channels = self._sample_shape(in_)[0]
        values = np.asarray(std, np.float32).reshape(-1, 1, 1)
        if len(values) not in (1, channels) or not (values > 0).all():
            raise ValueError(
                f'the std {std!r} does not fit "{in_}", which has {channels} channels'
                "\n  fix: give one positive value, or one for each channel"
            )
        self.std[in_] = values

    def _sample_shape(self, in_: str) -> tuple[int, ...]:
        """Raises ValueError if `in_` is no input."""
        if in_ not in self.inputs:
            raise ValueError(f'"{in_}" is not one of the net inputs: {", ".join(self.inputs)}')
        return tuple(self.inputs[in_])[1:]
