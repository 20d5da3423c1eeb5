"""The 64 × 64 crops that kinship is judged on."""

import os

import numpy as np
from PIL import Image, ImageOps

from ..data.images import Pixels, as_pixels, refuse_blank, resize
from ..errors import NoFaceError
from ..faces.alignment import warp
from ..faces.detection import Detector

SIZE = 64
# Where YuNet finds the five points in KinFaceW's crops, made symmetric.
TEMPLATE = np.array([(17.2, 21.0), (46.8, 21.0), (32.0, 36.6), (19.3, 48.3), (44.7, 48.3)])


def by_eyes(pixels: Pixels, detector: Detector) -> Pixels:
    """The paper's crop for UB KinFace: grey, normalised and level. For eyes e apart, it reaches
    0.5e beyond each, 1e above them and 1.75e below."""
    eyes = np.array([(0.5 * SIZE, SIZE), (1.5 * SIZE, SIZE)])
    face = warp(pixels, detector.subject(pixels).landmarks[:2], eyes, round(2.75 * SIZE))[
        :, : 2 * SIZE
    ]
    return as_pixels(ImageOps.autocontrast(Image.fromarray(resize(face, SIZE)).convert("L")))


def crop(image: object, style: str, detector: Detector) -> Pixels:
    """`style` is "eyes" or "template". An image of 64 × 64 pixels is taken for a crop already."""
    pixels = as_pixels(image)
    try:
        refuse_blank(pixels)
        if pixels.shape[:2] == (SIZE, SIZE):
            return pixels
        if style == "eyes":
            return by_eyes(pixels, detector)
        return warp(pixels, detector.subject(pixels).landmarks, TEMPLATE, SIZE)
    except NoFaceError as error:
        raise NoFaceError(
            f"{image if isinstance(image, (str, os.PathLike)) else 'image'}: {error}"
        ) from None
