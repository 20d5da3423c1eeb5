"""The one place where images are decoded, and how other forms of a picture are taken."""

import importlib.util
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..errors import ImageError, NoFaceError, install_hint
from ..files import StrPath

Pixels = NDArray[np.uint8]

Image.init()
if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
# EPS is a program, which Pillow would hand to Ghostscript. The others are no still images.
FORMATS = [name for name in Image.ID if name not in ("EPS", "BUFR", "GRIB", "HDF5", "MPEG")]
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


def _upright_rgb(image: Image.Image) -> Pixels:
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # else it would only copy
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        values = np.asarray(image, np.float32)
        whites = (1, 255, 65535) if image.mode == "F" else (65535,)  # floats have no fixed range
        white = next((white for white in whites if values.max() <= white), values.max())
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.mode == "P":  # its transparency needs a detour
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(source: StrPath | bytes, *, name: str = "image bytes") -> Pixels:
    """uint8 [H, W, 3], RGB and upright, from a file or its bytes. Errors call the bytes `name`.

    Pillow refuses an image of more than 179 million pixels before it decodes any.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
    with (
        _decoding(str(file) if isinstance(file, Path) else name),
        Image.open(file, formats=FORMATS) as image,
    ):
        return _upright_rgb(image)


def is_image(path: Path) -> bool:
    """Whether a file is named like an image, or starts like one."""
    if path.suffix.lower() in SUFFIXES:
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
            return _upright_rgb(image)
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
    return array.repeat(3, 2) if array.shape[2] == 1 else np.ascontiguousarray(array[..., :3])


def refuse_blank(pixels: Pixels) -> None:
    if pixels.min() == pixels.max():
        raise NoFaceError("found no face: the image is blank")


def resize(pixels: Pixels, size: int) -> Pixels:
    """To size × size, whatever the shape was."""
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.array(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))
