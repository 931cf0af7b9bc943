"""Arrays to and from BlobProto, BlobProtoVector and Datum."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import proto


def _floats(values: Any) -> NDArray[np.float64]:
    return np.fromiter(values, np.float64, len(values))


def _flat_list(values: ArrayLike) -> Any:
    return np.asarray(values, np.float64).ravel().tolist()


def blobproto_to_array(blob: Any, return_diff: bool = False) -> NDArray[np.float64]:
    """Returns the data of a BlobProto, or its diff, in the blob's shape."""
    part = "diff" if return_diff else "data"
    values = _floats(getattr(blob, part) or getattr(blob, f"double_{part}"))
    old_axes = ("num", "channels", "height", "width")
    if any(blob.HasField(axis) for axis in old_axes):
        shape = tuple(getattr(blob, axis) for axis in old_axes)
    else:
        shape = tuple(blob.shape.dim)
    if values.size != np.prod(shape):
        raise ValueError(f"the blob has shape {shape}, but {values.size} values of {part}")
    return values.reshape(shape)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> Any:
    blob = proto.caffe_pb2.BlobProto()
    blob.shape.dim.extend(np.shape(arr))
    blob.data.extend(_flat_list(arr))
    if diff is not None:
        blob.diff.extend(_flat_list(diff))
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    blobs = [array_to_blobproto(array) for array in arraylist]
    return bytes(proto.caffe_pb2.BlobProtoVector(blobs=blobs).SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[NDArray[np.float64]]:
    vector = proto.caffe_pb2.BlobProtoVector.FromString(str)
    return [blobproto_to_array(blob) for blob in vector.blobs]


def array_to_datum(arr: ArrayLike, label: int | None = None) -> Any:
    """Takes channels x height x width. uint8 is stored as bytes, and all else as floats."""
    array = np.asarray(arr)
    if array.ndim != 3:
        raise ValueError(f"a Datum is channels x height x width, but the shape is {array.shape}")
    channels, height, width = array.shape
    datum = proto.caffe_pb2.Datum(channels=channels, height=height, width=width)
    if array.dtype == np.uint8:
        datum.data = array.tobytes()
    else:
        datum.float_data.extend(_flat_list(array))
    if label is not None:
        if int(label) != label:
            raise TypeError(f"the label of a Datum is an integer, but got {label!r}")
        datum.label = int(label)
    return datum


def datum_to_array(datum: Any) -> NDArray[Any]:
    """Returns channels x height x width: uint8 if the Datum holds bytes, and float64 if not."""
    if datum.encoded:
        raise ValueError(
            "the Datum holds an image file, not pixels\n"
            "  fix: decode it with load_image(io.BytesIO(datum.data))"
        )
    pixels = datum.data
    values = np.frombuffer(pixels, np.uint8).copy() if pixels else _floats(datum.float_data)
    return values.reshape(datum.channels, datum.height, datum.width)
