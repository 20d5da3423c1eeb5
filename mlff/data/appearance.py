"""A decoded image as a viewer shows it: upright, opaque, and in 8 bits at its usual brightness."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

Pixels = NDArray[np.uint8]

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def as_shown(image: Image.Image) -> Pixels:
    """uint8 [H, W, 3]. What is transparent shows white."""
    image.load()  # a TIFF file turns itself as it loads, and then has no orientation
    if (turn := _turn_of(image)) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """ImageOps.exif_transpose would also write the block again, and fail on any odd tag in it."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a damaged block raises many kinds, and says nothing about the pixels
        return None


def _eight_bits(stored: NDArray[Any]) -> Pixels:
    """Files seldom say how many of their bits they use, so white is the first that fits."""
    values = stored.astype(np.float32)
    finite = values[np.isfinite(values)]
    # A few hot pixels must not darken the rest.
    darkest, brightest = np.quantile(finite, (0.001, 0.999)) if finite.size else (0, 0)
    white: float
    if stored.dtype.kind == "f" and brightest <= 2:
        black, white = -1 if darkest < -0.5 else 0, 1
    elif stored.dtype.kind == "f":  # filters overshoot
        black, white = 0, next((x for x in WHITES if brightest <= 1.1 * x), brightest)
    elif darkest == brightest or not (stored.astype(np.int64) % 257).any():
        black, white = 0, WHITES[-1]  # flat, or 8 bits that were widened to 16
    else:
        black, white = 0, next((x for x in WHITES if brightest <= x), brightest)
    values = np.nan_to_num(values, nan=black).clip(black, white)
    return ((values - black) * (255 / (white - black))).round().astype(np.uint8)


def _rebuilt(tile: Any, codec: str, arguments: Any) -> Any:
    # A tile is a named tuple from Pillow 11, and a plain one before.
    return getattr(tile, "_make", tuple)([codec, *tile[1:3], arguments])


def read_deep_ppm_as_raw(image: ImageFile.ImageFile) -> None:
    """Pillow rounds a 16-bit colour PPM to 8 bits, in Python. Its bytes are those of a raw tile."""
    if image.tile and (image.tile[0][0], image.tile[0][3]) == ("ppm", ("RGB", 65535)):
        image.tile = [_rebuilt(image.tile[0], "raw", "RGB;16B")]


def low_byte_tiles(image: ImageFile.ImageFile) -> list[Any]:
    """Pillow keeps only the high byte of 16-bit colour. These tiles make it decode the low one."""
    tiles = []
    for tile in image.tile or ():
        layout, *rest = tile[3] if isinstance(tile[3], tuple) and tile[3] else (tile[3],)
        if layout not in ("RGB;16B", "RGB;16L", "RGB;16N"):
            return []
        swapped = layout[:-1] + OTHER_BYTE[layout[-1]]
        tiles.append(_rebuilt(tile, tile[0], (swapped, *rest) if rest else swapped))
    return tiles


def colour_from_bytes(high: Pixels, low: Pixels) -> Pixels:
    return _eight_bits(high.astype(np.uint16) << 8 | low)
