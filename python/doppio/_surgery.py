"""Saves weights that a script has reshaped, and that the library's net therefore cannot hold."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from . import proto
from ._blob import Array
from ._messages import array_to_blobproto


def replace_blobs(path: str, arrays: Mapping[tuple[int, int], Array]) -> None:
    """Rewrites a .caffemodel. `arrays` go by the number of the layer, and of the blob in it."""
    file = Path(path).expanduser().resolve()
    net = proto.caffe_pb2.NetParameter.FromString(file.read_bytes())
    net.DiscardUnknownFields()  # Those hold the checksum of the old content.
    for (layer, index), values in arrays.items():
        net.layer[layer].blobs[index].CopyFrom(array_to_blobproto(values))
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_bytes(net.SerializeToString())
        shutil.copymode(file, draft)
        os.replace(draft, file)
