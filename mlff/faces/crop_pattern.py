"""Whether a 112 × 112 image looks like a five-point crop, at a small share of a detector's cost."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data.images import Pixels
from .alignment import CROP, TEMPLATE

# Three quarters of LFW's crops reach CERTAIN, and none of its whole photos. 95% reach LIKELY.
CERTAIN, LIKELY = 0.35, 0.2
CELL = 4
# A centre, a half-width and a half-height; and how light that part is.
PARTS = (
    (TEMPLATE[0] - (0, 1), (7, 3.5), -1),
    (TEMPLATE[1] - (0, 1), (7, 3.5), -1),
    ((56, 92), (11, 3), -0.6),  # the mouth
    ((56, 77), (7, 2.5), -0.4),  # under the nose
    ((56, 58), (3.5, 9), 0.7),  # its bridge
    ((36, 65), (7, 5), 0.5),  # the cheeks
    ((76, 65), (7, 5), 0.5),
)
_CENTRES = np.arange(0, CROP, CELL) + (CELL - 1) / 2
_BLUR = np.exp(-np.square((_CENTRES[:, None] - _CENTRES) / 8) / 2)
_BLUR /= _BLUR.sum(1, keepdims=True)


def _detail(grey: NDArray[np.float64]) -> NDArray[np.float64]:
    """From the brows to the mouth, without the light that falls on them, at length 1."""
    detail = (grey - _BLUR @ grey @ _BLUR.T)[10:26, 6:22].reshape(-1)
    detail -= detail.mean()
    return detail / (np.sqrt(detail @ detail) + 1e-6)


def _pattern() -> NDArray[np.float64]:
    points = np.stack(np.meshgrid(_CENTRES, _CENTRES), -1)
    spots = [x * np.exp(-np.square((points - at) / size).sum(-1) / 2) for at, size, x in PARTS]
    return _detail(np.sum(spots, 0))


_PATTERN = _pattern()


def has_crop_size(pixels: Pixels) -> bool:
    return pixels.shape[:2] == (CROP, CROP)


def crop_likeness(pixels: Pixels) -> float:
    """Its correlation with dark eyes and mouth and light cheeks, where a crop has them."""
    grey = np.asarray(Image.fromarray(pixels).convert("L").reduce(CELL), np.float64)
    return float(_detail(grey) @ _PATTERN)
