"""Classifying whole images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import io
from ._net_with_transformer import NetWithTransformer, Path
from ._resize import Size, five_crops


class Classifier(NetWithTransformer):
    """Resizes images to `image_dims`, by default the net's input, and scores crops of them.

    The other options are those of `io.Transformer`.
    """

    def __init__(
        self,
        model_file: Path,
        pretrained_file: Path,
        image_dims: Size | None = None,
        mean: ArrayLike | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.transformer.inputs[self.inputs[0]][2:])
        self.image_dims = (
            self.crop_dims if image_dims is None or not len(image_dims) else image_dims
        )

    def predict(self, inputs: Iterable[ArrayLike], oversample: bool = True) -> NDArray[Any]:
        """Returns a row of scores for each image: the mean over ten crops, or the centre's."""
        images = (io.resize_image(image, self.image_dims) for image in inputs)
        if not oversample:
            return self._score_images(five_crops(image, self.crop_dims)[-1] for image in images)
        scores = self._score_images(io.oversample(images, self.crop_dims))
        by_image = scores.reshape(-1, 10, np.prod(scores.shape[1:], dtype=int))
        return np.asarray(by_image.mean(axis=1))
