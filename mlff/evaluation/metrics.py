"""Verification and identification figures, from scores alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.faces import Indices
from ..errors import MlffError, require
from .results import Identification, PairFigures

Scores = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
RATES = 1e-1, 1e-2, 1e-3, 1e-4


def roc(scores: Scores, same: Flags) -> tuple[Scores, Scores, Scores]:
    """False-accept rates, true-accept rates, and the least score that each point accepts."""
    return require("sklearn.metrics", "eval").roc_curve(same, scores, drop_intermediate=False)


def best_threshold(scores: Scores, same: Flags) -> float:
    """The one that gets most pairs right when scores above it count as the same person."""
    if same.all() or not same.any():
        raise MlffError("a threshold needs both matching and non-matching pairs; there are too few")
    far, tar, levels = roc(scores, same)
    best = (tar * same.sum() - far * (~same).sum()).argmax()
    levels = np.concatenate([levels[1:2] + 1, levels[1:], levels[-1:] - 1]).astype(float)
    return float(levels[best] + levels[best + 1]) / 2


def standard_error(values: list[float]) -> float:
    return float(np.std(values, ddof=1) / np.sqrt(len(values)))


def verification(scores: Scores, same: Flags, folds: Indices) -> PairFigures:
    """Each fold is judged at the threshold that the other folds give."""
    tests = [folds == fold for fold in np.unique(folds)]
    if len(tests) < 2:
        raise MlffError(f"got {len(same)} pairs, too few to cross-validate")
    thresholds = [best_threshold(scores[~test], same[~test]) for test in tests]
    accuracies = [
        float(np.mean((scores[test] > threshold) == same[test]))
        for test, threshold in zip(tests, thresholds, strict=True)
    ]
    far, tar, _ = roc(scores, same)
    return PairFigures(
        accuracy=float(np.mean(accuracies)),
        standard_error=standard_error(accuracies),
        thresholds=thresholds,
        auc=float(require("sklearn.metrics", "eval").auc(far, tar)),
        eer=float(np.interp(0, far + tar - 1, far)),
        tar_at_far={f"{x:g}": float(tar[far <= x].max()) for x in _measurable((~same).sum())},
    )


def identification(
    best: Scores, ranks: Indices, stranger_best: Scores, gallery: int
) -> Identification:
    """`best` and `ranks`: each enrolled probe's top score, and its own person's place from 1.

    A probe is detected and identified if it has rank 1 and scores above the threshold at which
    the given share of strangers would raise an alarm.
    """
    alarms = np.sort(stranger_best)[::-1]
    return Identification(
        gallery=gallery,
        probes=len(best),
        strangers=len(alarms),
        rank={str(k): float(np.mean(ranks <= k)) for k in (1, 5, 10)},
        dir_at_far={
            f"{x:g}": float(np.mean((ranks == 1) & (best > alarms[int(x * len(alarms))])))
            for x in _measurable(len(alarms))
        },
    )


def _measurable(negatives: int) -> list[float]:
    return [rate for rate in RATES if rate * negatives >= 1]
