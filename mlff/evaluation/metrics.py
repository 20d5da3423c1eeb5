"""Verification figures, from scores alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.faces import Indices
from ..errors import MlffError, require
from ..results import Result

Scores = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
RATES = 1e-1, 1e-2, 1e-3, 1e-4


class PairFigures(Result):
    accuracy: float
    standard_error: float
    thresholds: list[float]  # one for each fold
    auc: float
    eer: float
    tar_at_far: dict[str, float]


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
        tar_at_far={
            f"{x:g}": float(tar[far <= x].max()) for x in measurable_rates(int((~same).sum()))
        },
    )


def measurable_rates(negatives: int) -> list[float]:
    return [rate for rate in RATES if rate * negatives >= 1]
