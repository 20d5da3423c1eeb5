"""Telling pairs of one person from pairs of two."""

import logging
from dataclasses import replace
from typing import Self

from ..data.pairs import Pairs
from ..text import percent, table
from . import metrics
from .decisions import decide_pairs, is_refusal
from .groups import PairGroup, pair_group_lines, pair_groups
from .plots import plot_roc, plot_scores
from .protocol import Inputs, Protocol

log = logging.getLogger(__name__)


class Verification(Protocol):
    overlap: str  # "unseen people", "trained on N of these M …", or "overlap unknown"
    accuracy: float | None  # of the templates; None if all pairs are of one kind
    pairs: int
    by_feature: dict[str, metrics.PairFigures]
    refused_pairs: int | None = None  # of the listed ones; they count as errors in each accuracy
    by_group: dict[str, PairGroup] | None = None  # of the templates

    @classmethod
    def of(
        cls, scores: dict[str, metrics.Scores], pairs: Pairs, overlap: str, refused: int
    ) -> Self:
        """`refused` more pairs had a face that could not be judged, and count as errors."""
        count = len(pairs.same)
        if pairs.same.all() or not pairs.same.any():  # a threshold far enough out would be perfect
            log.warning("All %d pairs are of one kind, so they give no accuracy.", count)
            return cls(overlap=overlap, accuracy=None, pairs=count, by_feature={})
        judged_share, by_feature = 1 - refused / (count + refused), {}
        for name, x in scores.items():
            figures = metrics.verification(x, pairs.same, pairs.folds)
            by_feature[name] = replace(figures, accuracy=figures.accuracy * judged_share)
        return cls(
            overlap=overlap,
            accuracy=list(by_feature.values())[-1].accuracy,
            pairs=count + refused,
            by_feature=by_feature,
            refused_pairs=refused or None,
        )

    @classmethod
    def measure(cls, inputs: Inputs) -> Self | None:
        if (scanned := inputs.pairs) is None:
            return None
        pairs, failures, overlap = scanned.pairs, scanned.failures, scanned.overlap
        judged = pairs.without(failures)
        readable = pairs.without([at for at, error in failures.items() if not is_refusal(error)])
        if unread := len(pairs.same) - len(readable.same):
            log.warning("Left out %d pairs with a file that is missing or unreadable.", unread)
        scores = {
            name: (x[judged.first] * x[judged.second]).sum(1).cpu().numpy()
            for name, x in inputs.model.scorings(scanned.features).items()
        }
        result = cls.of(scores, judged, overlap, len(readable.same) - len(judged.same))
        headline = list(scores)[-1]
        if inputs.plots and result.by_feature:
            curves = {name: (x, judged.same) for name, x in scores.items()}
            plot_roc(inputs.plots, curves, f"ROC ({overlap})")
            plot_scores(inputs.plots, scores[headline], judged.same, f"Scores ({overlap})")
        if inputs.error_files or pairs.groups:
            thresholds = result.by_feature[headline].thresholds if result.by_feature else []
            decisions = decide_pairs(pairs, failures, scores[headline], thresholds)
            if inputs.error_files:
                inputs.error_files.write_pairs(decisions)
            if pairs.groups and thresholds:
                result = replace(result, by_group=pair_groups(decisions))
        return result

    def lines(self) -> list[str]:
        rates = next((list(x.tar_at_far) for x in self.by_feature.values()), [])
        rows = [["", "accuracy", "AUC", "EER", *(f"TAR@{rate}" for rate in rates)]]
        for name, x in self.by_feature.items():
            accuracy = f"{x.accuracy:.2%} ± {x.standard_error * 100:.2f}"
            shares = map(percent, (x.eer, *x.tar_at_far.values()))
            rows.append([name, accuracy, f"{x.auc:.4f}", *shares])
        lines = [f"Verification, on {self.pairs} pairs ({self.overlap}):", *table(rows)]
        if self.refused_pairs:
            lines.append(f"{self.refused_pairs} pairs with a refused photo count as errors.")
        return [*lines, "", *pair_group_lines(self.by_group)] if self.by_group else lines
