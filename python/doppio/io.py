"""Images, their preprocessing, and arrays as protobuf messages."""

from typing import Any

from . import proto
from ._image_files import load_image as load_image
from ._messages import array_to_blobproto as array_to_blobproto
from ._messages import array_to_datum as array_to_datum
from ._messages import arraylist_to_blobprotovector_str as arraylist_to_blobprotovector_str
from ._messages import blobproto_to_array as blobproto_to_array
from ._messages import blobprotovector_str_to_arraylist as blobprotovector_str_to_arraylist
from ._messages import datum_to_array as datum_to_array
from ._resize import oversample as oversample
from ._resize import resize_image as resize_image
from ._transformer import Transformer as Transformer


def __getattr__(name: str) -> Any:
    """Scripts make their messages with `caffe.io.caffe_pb2`."""
    if name != "caffe_pb2":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return proto.caffe_pb2
