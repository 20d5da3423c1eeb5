"""Warps a face so that its five points lie on a template."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..data.images import Pixels, resize

Points = NDArray[np.floating[Any]]

CROP = 112
# Eyes, nose and corners of the mouth, the image's left first.
TEMPLATE = np.array(
    [
        (38.2946, 51.6963),
        (73.5318, 51.5014),
        (56.0252, 71.7366),
        (41.5493, 92.3655),
        (70.7299, 92.2041),
    ]
)


@dataclass(frozen=True)
class Similarity:
    """z -> a·z + b, for points as complex numbers. Pixel centres are at +0.5, as in Pillow."""

    a: complex
    b: complex

    @classmethod
    def fit(cls, points: Points, targets: Points) -> Self:
        """By least squares."""
        source, target = ((x + 0.5) @ [1, 1j] for x in (points, targets))
        centred = source - source.mean()
        a = np.vdot(centred, target) / np.vdot(centred, centred)
        return cls(complex(a), complex(target.mean() - a * source.mean()))

    def inverse(self) -> "Similarity":
        return Similarity(1 / self.a, -self.b / self.a)

    def __call__(self, points: Points) -> Points:
        z = self.a * ((points + 0.5) @ [1, 1j]) + self.b
        return np.stack([z.real, z.imag], -1) - 0.5

    def apply(self, pixels: Pixels, size: int) -> Pixels:
        """A size × size image; black where the source ends."""
        back = self.inverse()
        shrink = max(1, int(abs(back.a)))  # averaged first, or a large face would alias
        corners = back(np.array([(0, 0), (0, size), (size, 0), (size, size)]))
        left, top = ((corners.min(0) // shrink - 2).clip(0) * shrink).astype(int)
        right, bottom = ((corners.max(0) // shrink + 3).clip(0) * shrink).astype(int)
        if not (part := pixels[top:bottom, left:right]).size:
            return np.zeros((size, size, 3), np.uint8)
        a, b = back.a / shrink, (back.b - complex(left, top)) / shrink
        matrix = a.real, -a.imag, b.real, a.imag, a.real, b.imag
        image = Image.fromarray(part).reduce(shrink) if shrink > 1 else Image.fromarray(part)
        return np.array(
            image.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        )


def warp(pixels: Pixels, points: Points, template: Points, size: int) -> Pixels:
    """A size × size crop, by the similarity transform that takes `points` nearest to `template`."""
    return Similarity.fit(points, template).apply(pixels, size)


@dataclass(frozen=True, eq=False)
class Framing:
    """What a network takes: the five-point crop at its size or, with `points`, a crop of its own
    in which the five points lie there, and which is the square `box` of a five-point crop."""

    size: int
    points: Points | None = None
    box: tuple[float, float, float] = 0, 0, CROP  # left, top and side

    def from_crop(self, crop: Pixels) -> Pixels:
        """A crop of the network's own size is taken to be framed already."""
        if self.points is None or crop.shape[:2] == (self.size, self.size):
            return resize(crop, self.size)
        left, top, side = self.box
        pad = max(0, math.ceil(max(-left, -top, left + side - CROP, top + side - CROP)))
        padded = np.pad(resize(crop, CROP), ((pad, pad), (pad, pad), (0, 0)), "edge")
        box = left + pad, top + pad, left + pad + side, top + pad + side
        size = self.size, self.size
        return np.array(Image.fromarray(padded).resize(size, Image.Resampling.BILINEAR, box))

    def from_photo(self, photo: Pixels, landmarks: Points, crop: Pixels) -> Pixels:
        """`crop` is the face's five-point one."""
        if self.points is None:
            return resize(crop, self.size)
        return warp(photo, landmarks, self.points, self.size)

    def to_crop(self, given: Pixels) -> Pixels:
        """What `from_crop` took, with its five points where a five-point crop has them."""
        if self.points is None or given.shape[:2] != (self.size, self.size):
            return given
        return warp(given, self.points, TEMPLATE, CROP)
