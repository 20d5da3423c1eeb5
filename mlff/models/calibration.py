"""The similarity above which two photos count as one person.

Pairs that share a person are not independent, so the evidence is the number of people. Standard
errors are the jackknife's, with one person left out at a time. docs/recognition.md has the method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..data.faces import Indices
from ..errors import MlffError
from ..faces.quality import USABLE

Floats = NDArray[np.float64]

DEFAULT_RATE, MIN_PEOPLE = 1e-3, 10
# A rate counts as measured on so many people, if its standard error is at most this share of it.
MIN_MEASURED_PEOPLE, MAX_RELATIVE_ERROR = 30, 0.3
MEASURED_MARGIN, FITTED_MARGIN = 2.5, 2  # in standard errors
TAIL_GROWTH = 0.04  # look-alikes make the tail heavier than a normal one: x becomes x + 0.04x²
HIGHEST = 0.9999  # a photo must still match itself
DECADES = 9  # of rates below the one asked for, since a gallery divides it among its templates


@dataclass(frozen=True)
class Calibration:
    """The upper tail of the similarity between different people."""

    far: float  # the false-accept rate that was asked for
    pairs: int
    people: int
    rates: list[float]  # falling, from `far`
    thresholds: list[float]
    slope: float  # of atanh(threshold) against -log(rate), for rates below those
    lowest_measured: float  # lower rates' thresholds come from a fitted tail; 1 if all do
    quality: float = 1  # of a typical face among those that it was set on
    source: str = ""  # where a threshold that comes with a model is from

    @classmethod
    def from_table(
        cls, thresholds: dict[float, float], lowest_measured: float, source: str
    ) -> Self:
        """From thresholds at two or more falling rates."""
        rates, levels = list(thresholds), list(thresholds.values())
        slope = (math.atanh(levels[-1]) - math.atanh(levels[-2])) / math.log(rates[-2] / rates[-1])
        return cls(rates[0], 0, 0, rates, levels, slope, lowest_measured, source=source)

    @classmethod
    def from_threshold(cls, threshold: float, source: str) -> Self:
        """For one whose rate is not known. It is taken to be DEFAULT_RATE, on a normal tail of the
        scores' atanh around 0."""
        rates = np.geomspace(DEFAULT_RATE, DEFAULT_RATE / 10**DECADES, DECADES + 1).tolist()
        spread = math.atanh(min(abs(threshold), HIGHEST)) / NormalDist().inv_cdf(DEFAULT_RATE)
        table = {rate: math.tanh(spread * NormalDist().inv_cdf(rate)) for rate in rates}
        table = {rate: min(HIGHEST, x) for rate, x in table.items()}
        return cls.from_table(table | {DEFAULT_RATE: threshold}, 1, source)

    @classmethod
    def fit(
        cls, scores: NDArray[np.float32], labels: Indices, far: float, quality: float = 1
    ) -> Self:
        """From the similarities [N, N] of photos whose people are `labels`."""
        check_rate(far)
        impostors = _Impostors(scores, labels)
        rates = np.geomspace(far, far / 10**DECADES, 8 * DECADES + 1)
        fitted = impostors.fitted_tail(rates)
        bounds, levels, seen = impostors.measured_tail(rates)
        lowest = 1.0
        if len(bounds) and bounds[-1] <= far:
            lowest = float(bounds[-1])
            (at_lowest,) = impostors.fitted_tail(bounds[-1:])
            measured = np.interp(-np.log(rates), -np.log(bounds), levels)
            fitted = np.where(rates >= lowest, measured, fitted + max(0, levels[-1] - at_lowest))
        thresholds = np.maximum.accumulate(np.maximum(np.tanh(fitted).clip(max=HIGHEST), seen))
        slope = max(0.0, float((fitted[-1] - fitted[-2]) / math.log(rates[-2] / rates[-1])))
        table = rates.tolist(), thresholds.tolist()
        return cls(far, impostors.pairs, impostors.people, *table, slope, lowest, quality)

    def threshold(self, comparisons: float = 1, quality: float = 1) -> float:
        """For a chance of at most `far` that any of so many strangers' templates is above it, where
        the faces have this `quality`. The poorer they are, the nearer it is to 1."""
        usual = self._at(-math.expm1(math.log1p(-self.far) / comparisons))
        # If typical pictures rate as unusable, they are not of the kind that quality describes.
        if quality >= self.quality or self.quality < USABLE:
            return usual
        return max(usual, min(HIGHEST, 1 - (1 - usual) * quality / self.quality))

    def _at(self, rate: float) -> float:
        if rate >= self.rates[-1]:
            return float(np.interp(-math.log(rate), -np.log(self.rates), self.thresholds))
        last = math.atanh(min(self.thresholds[-1], HIGHEST))
        return max(
            self.thresholds[-1], math.tanh(last + self.slope * math.log(self.rates[-1] / rate))
        )

    def is_measured(self, comparisons: float = 1) -> bool:
        """Whether `threshold` for so many comparisons lies within what the data showed."""
        return self.far / comparisons >= self.lowest_measured


def comparisons(sizes: Sequence[int]) -> float:
    """How many independent comparisons people with so many templates each amount to. A person's
    templates are alike, so a stranger who is near one is likely near the others."""
    return float(np.minimum(sizes, 1.5 * np.sqrt(sizes)).sum())


def check_rate(far: float) -> None:
    if not 1e-12 <= far < 1:
        raise MlffError(f"far: got {far}, expected a rate from 1e-12 to below 1")


def check_people(count: int) -> None:
    if count < MIN_PEOPLE:
        raise MlffError(
            f"calibration needs at least {MIN_PEOPLE} people the model was not trained on; "
            f"found {count}"
        )


def _standard_error(left_out: Floats) -> Floats:
    """From an estimate without each person, along the last axis."""
    return np.sqrt((left_out.shape[-1] - 1) * left_out.var(-1))


class _Impostors:
    """The pairs of different people, as atanh of their similarity, which is nearly normal."""

    def __init__(self, scores: NDArray[np.float32], labels: Indices) -> None:
        present, self.labels = np.unique(labels, return_inverse=True)
        self.people = len(present)
        check_people(self.people)
        self.scores, self.counted = scores, np.triu(labels[:, None] != labels, 1)
        self.own_pairs = self._by_person(self.counted)
        self.pairs = int(self.own_pairs.sum()) // 2

        z = np.arctanh(scores.clip(-HIGHEST, HIGHEST))
        z *= self.counted
        self.mean, self.means = self._average(z)
        # Only the upper half's spread matters, and it is the wider one.
        z -= np.float32(self.mean)
        np.square(z.clip(0, out=z), out=z)
        z *= self.counted
        self.spread, self.spreads = (np.sqrt(2 * np.maximum(x, 0)) for x in self._average(z))

    def _by_person(self, values: NDArray[Any]) -> Floats:
        sums = values.sum(0, dtype=np.float64) + values.sum(1, dtype=np.float64)
        return np.bincount(self.labels, sums).astype(float)

    def _average(self, values: NDArray[np.float32]) -> tuple[float, Floats]:
        """Over the pairs, and over those without each person."""
        own = self._by_person(values)
        return own.sum() / 2 / self.pairs, (own.sum() / 2 - own) / (self.pairs - self.own_pairs)

    def fitted_tail(self, rates: Floats) -> Floats:
        x = np.array([-NormalDist().inv_cdf(rate) for rate in rates])
        x += TAIL_GROWTH * x * x
        error = _standard_error(self.means + x[:, None] * self.spreads)
        return self.mean + x * self.spread + FITTED_MARGIN * error

    def measured_tail(self, rates: Floats) -> tuple[Floats, Floats, Floats]:
        """Falling upper bounds on the rate, the levels at which they hold, and for each of `rates`
        the similarity that only this share of the pairs exceeds."""
        ranks = (rates * self.pairs).astype(int)
        cut = np.partition(self.scores[self.counted], -ranks[0] - 1)[-ranks[0] - 1]
        first, second = np.nonzero(self.counted & (self.scores >= cut))
        order = np.argsort(-self.scores[first, second])
        first, second = first[order], second[order]
        top = self.scores[first, second].astype(float)
        bounds, levels = [1.0], []
        for rank in np.unique(ranks[ranks > 0])[::-1] if self.people >= MIN_MEASURED_PEOPLE else ():
            own = sum(
                np.bincount(self.labels[x[:rank]], None, self.people) for x in (first, second)
            )
            rate = rank / self.pairs
            relative = _standard_error((rank - own) / (self.pairs - self.own_pairs)) / rate
            if max(relative, rank**-0.5) > MAX_RELATIVE_ERROR:
                break
            if (bound := rate * math.exp(MEASURED_MARGIN * relative)) < bounds[-1]:
                bounds.append(bound)
                levels.append(top[rank])
        return np.array(bounds[1:]), np.arctanh(np.clip(levels, -HIGHEST, HIGHEST)), top[ranks]
