"""The similarity above which two photos count as one person."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError

LEAST_ERRORS = 10  # a rate is measured only if at least so many pairs exceed its threshold


@dataclass(frozen=True)
class Calibration:
    """The upper tail of the similarity between different people."""

    far: float  # the false-accept rate that was asked for
    pairs: int
    people: int
    rates: list[float]  # falling, from `far` to the least that the data could measure
    thresholds: list[float]
    slope: float  # of atanh(threshold) against -log(rate), for rates below those

    @classmethod
    def fit(cls, impostor_scores: NDArray[np.float32], people: int, far: float) -> Self:
        if not 0 < far < 1:
            raise MlffError(f"far: got {far}, expected a rate between 0 and 1")
        pairs, scores = len(impostor_scores), np.sort(impostor_scores)[::-1]
        if far * pairs < LEAST_ERRORS:
            raise MlffError(
                f"the data is too small for a false-accept rate of {far:g}: that needs "
                f"{math.ceil(LEAST_ERRORS / far):,} pairs of different people, and it has {pairs:,}"
            )
        steps = np.geomspace(LEAST_ERRORS, int(far * pairs), 40)
        ranks = np.unique(steps.round().astype(int))[::-1]
        tail = np.arctanh(
            scores[: max(LEAST_ERRORS, pairs // 100) + 1].astype(float).clip(-0.9999, 0.9999)
        )
        slope = float(np.mean(tail[:-1] - tail[-1]))
        return cls(far, pairs, people, (ranks / pairs).tolist(), scores[ranks].tolist(), slope)

    def threshold(self, comparisons: int = 1) -> float:
        """For a chance of `far` that any one of so many strangers' templates scores above it."""
        rate = -math.expm1(math.log1p(-self.far) / comparisons)
        if rate >= self.rates[-1]:
            return float(np.interp(-math.log(rate), -np.log(self.rates), self.thresholds))
        # An exponential tail is heavier than a normal one, so this errs towards "unknown".
        last = math.atanh(min(self.thresholds[-1], 0.9999))
        return max(
            self.thresholds[-1], math.tanh(last + self.slope * math.log(self.rates[-1] / rate))
        )

    def is_measured(self, comparisons: int) -> bool:
        """Whether `threshold` for so many comparisons lies within what the data showed."""
        return self.far / comparisons >= self.rates[-1]
