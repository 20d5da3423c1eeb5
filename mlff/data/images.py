"""The one place where images are decoded, and how other forms of a picture are taken."""

import importlib.util
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import ImageError, NoFaceError, install_hint
from ..files import StrPath
from .appearance import Pixels, as_shown, colour_from_bytes, low_byte_tiles, read_deep_ppm_as_raw

Image.init()
if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
# EPS is a program, which Pillow would hand to Ghostscript, and IPTC can wrap a file of any format.
# The others are no still images.
REFUSED = "EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG"
FORMATS = [name for name in Image.ID if name not in REFUSED]
FORMATS.sort(key=lambda name: name not in ("JPEG", "PNG"))  # they are tried in this order
SUFFIXES = {suffix for suffix, name in Image.EXTENSION.items() if name in FORMATS} | {".heic"}


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        heic = name.lower().endswith((".heic", ".heif")) and "HEIF" not in FORMATS
        hint = (
            f"for HEIC, run: {install_hint('heic')}"
            if heic
            else "it is empty or in no known format"
        )
        raise ImageError(f"{name}: cannot read the image: {hint}") from None
    except Exception as error:  # decoders raise many kinds on damaged input
        cause = getattr(error, "strerror", None) or error
        raise ImageError(f"{name}: cannot read the image: {cause}") from error


def read_image(source: StrPath | bytes, *, name: str = "image bytes") -> Pixels:
    """Reads a picture as a viewer shows it.

    Args:
        source: a file, or its bytes.
        name: what errors call the bytes.

    Returns:
        uint8 [H, W, 3], RGB and upright.

    Raises:
        ImageError: it is damaged, in no known format, or has more than 179 million pixels.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
    with (
        _decoding(str(file) if isinstance(file, Path) else name),
        Image.open(file, formats=FORMATS) as image,
    ):
        read_deep_ppm_as_raw(image)
        low_tiles = low_byte_tiles(image)
        pixels = as_shown(image)
        if low_tiles and pixels.max() < 64:  # the picture may have fewer bits than its file
            with Image.open(file, formats=FORMATS) as again:
                again.tile = low_tiles
                return colour_from_bytes(pixels, as_shown(again))
        return pixels


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_image(path: Path) -> bool:
    """Whether a file is named like an image, or starts like one."""
    if has_image_suffix(path.name):
        return True
    try:
        with _decoding(path.name), Image.open(path, formats=FORMATS):
            return True
    except ImageError:
        return False


def as_pixels(image: Any) -> Pixels:
    """From a path, bytes, a PIL image, or uint8 values as [H, W], [H, W, C] or [C, H, W]."""
    if isinstance(image, (str, os.PathLike, bytes)):
        return read_image(image)
    if isinstance(image, Image.Image):
        with _decoding("PIL image"):
            return as_shown(image)
    if not hasattr(image, "shape"):
        raise ImageError(f"got {type(image).__name__}, expected a path, an image or an array")
    if not str(image.dtype).endswith("uint8"):
        raise ImageError(f"got pixels of dtype {image.dtype}, expected uint8 RGB from 0 to 255")
    array = np.atleast_3d(image.cpu().numpy() if hasattr(image, "cpu") else image)
    if array.ndim == 3 and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if len(image.shape) not in (2, 3) or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ImageError(
            f"got pixels of shape {list(image.shape)}, expected [H, W, 3] or [3, H, W]"
        )
    if array.shape[2] == 4:
        return as_shown(Image.fromarray(array))
    return array.repeat(3, 2) if array.shape[2] == 1 else np.ascontiguousarray(array)


def refuse_blank(pixels: Pixels) -> None:
    if pixels.min() == pixels.max():
        raise NoFaceError("found no face: the image is blank")


def resize(pixels: Pixels, size: int) -> Pixels:
    """To size × size, whatever the shape was."""
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))
