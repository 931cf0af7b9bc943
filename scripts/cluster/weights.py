"""Reads the weights of a .caffemodel straight from protobuf's wire format."""

import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

# Field numbers in caffe.proto.
NET_LAYER = 100
LAYER_BLOBS = 7
BLOB_DATA = 5

VARINT = 0
LENGTH_PREFIXED = 2
FIXED_SIZES = {1: 8, 5: 4}


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """Returns the value, and where it ends."""
    value = shift = 0
    while message[at] & 0x80:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | message[at] << shift, at + 1


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        kind = key & 7
        if kind == VARINT:
            _, at = _varint(message, at)
            continue
        size, at = _varint(message, at) if kind == LENGTH_PREFIXED else (FIXED_SIZES[kind], at)
        if key >> 3 == number:
            yield message[at : at + size]
        at += size


def read_weights(path: Path) -> list[float]:
    """All values, layer after layer."""
    return [
        value
        for layer in _fields(path.read_bytes(), NET_LAYER)
        for blob in _fields(layer, LAYER_BLOBS)
        for data in _fields(blob, BLOB_DATA)
        for (value,) in struct.iter_unpack("<f", data)
    ]


def training_error(got: Sequence[float], wanted: Sequence[float], start: Sequence[float]) -> float:
    """How far `got` lies from `wanted`, as a share of the way that training went from `start`."""
    return math.dist(got, wanted) / math.dist(start, wanted)
