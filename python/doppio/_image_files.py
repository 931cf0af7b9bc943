"""Reading image files as floats."""

import io
import os
import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

# The luminance of red, green and blue, as scikit-image weighs them.
_LUMINANCE = (0.2125, 0.7154, 0.0721)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def load_image(
    filename: str | os.PathLike[str] | IO[bytes], color: bool = True
) -> NDArray[np.float32]:
    """Reads a path, a URL or an open file as height x width x 3 (RGB), or x 1 if not `color`.

    Integers are scaled to [0, 1]. Alpha is dropped, and of several frames the first is taken.
    """
    content = _read(filename)
    try:
        pixels = _deep_tiff(content) if content.startswith(_TIFF_SIGNATURES) else None
        if pixels is None:
            pixels = _decode(content)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # The decoders raise errors of many kinds for a damaged file.
        raise OSError(f"{filename}: cannot read the image: {error}") from error

    image = np.atleast_3d(_to_unit_range(pixels))
    if image.shape[2] in (2, 4):
        image = image[:, :, :-1]
    if color and image.shape[2] == 1:
        image = image.repeat(3, axis=2)
    elif not color and image.shape[2] > 1:
        image = (image[:, :, :3] @ _LUMINANCE)[:, :, np.newaxis]
    return np.ascontiguousarray(image, np.float32)


def _read(source: str | os.PathLike[str] | IO[bytes]) -> bytes:
    if hasattr(source, "read"):
        return bytes(source.read())
    if isinstance(source, str) and source.startswith(("http://", "https://", "ftp://", "file://")):
        from urllib.request import urlopen

        with urlopen(source) as response:
            return bytes(response.read())
    with open(source, "rb") as file:
        return file.read()


def _decode(content: bytes) -> NDArray[Any]:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise OSError("it is in no format that Pillow knows") from None
    if image.mode == "I" and image.format in ("PNG", "PPM"):  # Pillow has widened 16 bits to 32.
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("F", "L", "RGB") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))


def _deep_tiff(content: bytes) -> NDArray[Any] | None:
    """Reads a TIFF with more than 8 bits or 4 channels, which Pillow would cut down or refuse."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page: Any = file.pages[0] if file.pages else None
        if page is None or (page.bitspersample <= 8 and page.samplesperpixel <= 4):
            return None
        try:
            pixels = np.asarray(page.asarray())
        except (ImportError, KeyError, NotImplementedError, ValueError) as error:
            # Without imagecodecs, tifffile lacks some compressions that Pillow has.
            if page.samplesperpixel > 1:
                warnings.warn(f"reading only 8 bits of this TIFF: {error}", stacklevel=3)
            return None
        return np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels


def _to_unit_range(pixels: NDArray[Any]) -> NDArray[Any]:
    """Scales unsigned integers to [0, 1], and signed ones to [-1, 1]."""
    if pixels.dtype.kind not in "iu":
        return pixels
    limits = np.iinfo(pixels.dtype)
    values = pixels.astype(np.float32)
    if limits.min < 0:
        values = 2 * values + 1
    values /= np.float32(limits.max - limits.min)
    return values
