"""How much of a face a crop shows, from 0 to 1.

Networks give poor faces templates that are alike, whoever is in them. A crop's quality is the share
of the usual distance between strangers that is left among crops like it. The curves were set on
spoiled crops of LFW View 1's training people, with dlib's network and a small one of ours, and
err on the low side.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.images import Pixels

USABLE = 0.25  # a face below it is refused
SIDE, WHITE = 64, 250
INNER = np.s_[38 : 38 + SIDE, 24 : 24 + SIDE]  # of a five-point crop: from the brows to the mouth
LUMA = np.array([0.3, 0.59, 0.11], np.float32)
# By fault: values of its measure, and the quality at each.
CURVES = {
    "blurred or small": ((-2.7, -2.4, -2.1, -1.8, -1.4), (0, 0.2, 0.45, 0.72, 1)),
    "noisy": ((-2.75, -2.1, -1.5, -1.1), (1, 0.6, 0.2, 0)),
    "dark or flat": ((2, 2.5, 3.2, 3.5), (0, 0.15, 0.8, 1)),
    "overexposed": ((0.1, 0.5, 1), (1, 0.6, 0)),
    "blocky": ((0, 0.45), (0, 1)),
}


def _tables() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A cosine transform whose edges fade out, and the averages over bands of its frequencies."""
    k = np.arange(SIDE)
    fade = np.minimum(1, 2 * np.sin(np.pi * (k + 0.5) / SIDE)) ** 2
    transform = np.sqrt(2 / SIDE) * np.cos(np.pi * k[:, None] * (k + 0.5) / SIDE) * fade
    radius, vertical = np.hypot(k[:, None], k), k[:, None] > k
    rings = [
        (low <= radius) & (radius < high) for low, high in ((3, 6), (6, 10), (11, 22), (38, 56))
    ]
    bands = np.stack([*rings[:2], rings[2] & vertical, rings[2] & ~vertical, rings[3]]).reshape(
        5, -1
    )
    return transform.astype(np.float32), (bands / bands.sum(1, keepdims=True)).astype(np.float32)


_TRANSFORM, _BANDS = _tables()


@dataclass(frozen=True)
class Quality:
    value: float
    fault: str  # what lowers it most


def assess(crop: Pixels, gain: float = 1) -> Quality:
    """Of a 112 × 112 crop, whose contrast the network will get multiplied by `gain`."""
    grey = crop[INNER].astype(np.float32) @ LUMA
    power = _BANDS @ np.square(_TRANSFORM @ (grey - grey.mean()) @ _TRANSFORM.T).reshape(-1)
    power[2:4] -= power[4]  # noise is no detail
    low, high, vertical, horizontal, noise = np.log10(power.clip(1e-3)).tolist()
    coarse = (low + high) / 2
    measures = (
        min(vertical, horizontal + 0.35) - coarse,  # a face's edges mostly lie across it
        noise - coarse,
        coarse + 2 * np.log10(gain),
        np.count_nonzero(grey >= WHITE) / grey.size,
        _evenness(grey, gain),
    )
    shares = {
        fault: float(np.interp(x, *curve))
        for (fault, curve), x in zip(CURVES.items(), measures, strict=True)
    }
    return Quality(float(np.prod(list(shares.values()))), min(shares, key=shares.__getitem__))


def _evenness(grey: NDArray[np.float32], gain: float) -> float:
    """The median step between rows over the mean one: near 0 where a few edges hold all change."""
    steps = np.abs(grey[1:] - grey[:-1])[grey[1:] < WHITE]
    if not (middle := len(steps) // 2):
        return 0
    rounding = 0.5 if gain > 1 else 0  # which hides a dark picture's small steps
    return float((np.partition(steps, middle)[middle] + rounding) / (steps.mean() + 1e-3))


def pair_quality(first: Any, second: Any) -> Any:
    """Only the loss that two faces share brings them nearer: a poor face is no more like a good
    stranger's than a good one is. For numbers or arrays."""
    return 1 - np.sqrt((1 - first) * (1 - second))
