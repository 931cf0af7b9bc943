"""What Classifier and Detector share."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._layer import TEST
from ._net import Net
from ._transformer import Transformer

Path = str | os.PathLike[str]


class NetWithTransformer(Net):
    """A trained net whose first input takes images, through its `transformer`."""

    def __init__(
        self,
        model_file: Path,
        pretrained_file: Path,
        mean: ArrayLike | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        Net.__init__(self, model_file, TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise ValueError(
                f"{model_file}: the net has no input of batch x channels x height x width\n"
                "  fix: give the deploy net, which starts with an Input layer"
            )
        name = self.inputs[0]
        self.transformer = Transformer({name: tuple(self.blobs[name].shape)})
        self.transformer.set_transpose(name, (2, 0, 1))
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)

    def _score_images(self, images: Iterable[ArrayLike]) -> NDArray[Any]:
        """Returns the first output, with a row for each image."""
        name = self.inputs[0]
        samples = [self.transformer.preprocess(name, image) for image in images]
        if not samples:
            return np.empty((0, *tuple(self.blobs[self.outputs[0]].shape)[1:]), np.float32)
        batch: dict[str, Any] = {name: np.array(samples)}
        return self.forward_all(**batch)[self.outputs[0]]
