"""Puts a dark or washed-out picture right."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data.images import Pixels

FLAT = 72  # a picture whose values span less is stretched
SPAN, BLACK = 190, 25  # what it then spans, and its darkest part at most
MAX_GAIN = 24  # with more, only rounding would be amplified


@dataclass(frozen=True)
class Correction:
    low: int = 0
    gain: float = 1

    @classmethod
    def of(cls, pixels: Pixels) -> Self:
        step = max(pixels.shape[:2]) // 32 + 1
        counts = np.bincount(pixels[::step, ::step].reshape(-1), minlength=256).cumsum()
        low, high = counts.searchsorted((0.01 * counts[-1], 0.99 * counts[-1])).tolist()
        return cls() if high - low >= FLAT else cls(low, min(MAX_GAIN, SPAN / max(1, high - low)))

    def __call__(self, pixels: Pixels) -> Pixels:
        if self.gain == 1:
            return pixels
        values = (np.arange(256) - self.low) * self.gain + min(BLACK, self.low * self.gain)
        return values.round().clip(0, 255).astype(np.uint8)[pixels]


def corrected(pixels: Pixels) -> Pixels:
    return Correction.of(pixels)(pixels)
