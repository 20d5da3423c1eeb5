"""Comparing photos through their templates."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.faces import Indices
from ..data.pairs import Pairs
from ..models.embedder import Embedder
from . import metrics
from .results import Identification, Verification

log = logging.getLogger(__name__)


def pair_scores(model: Embedder, features: Tensor, pairs: Pairs) -> dict[str, metrics.Scores]:
    """By each of the model's scorings. The last is the one that templates give."""
    return {
        name: (x[pairs.first] * x[pairs.second]).sum(1).cpu().numpy()
        for name, x in model.scorings(features).items()
    }


def verification(
    scores: dict[str, metrics.Scores], pairs: Pairs, overlap: str, refused: int = 0
) -> Verification:
    """`refused` more pairs had a face that could not be judged, and count as errors."""
    if pairs.same.all() or not pairs.same.any():  # any threshold far enough out would be perfect
        log.warning("All %d pairs are of one kind, so they give no accuracy.", len(pairs.same))
        return Verification(overlap=overlap, accuracy=None, pairs=len(pairs.same), by_feature={})
    total, by_feature = len(pairs.same) + refused, {}
    for name, x in scores.items():
        judged = metrics.verification(x, pairs.same, pairs.folds)
        by_feature[name] = replace(judged, accuracy=judged.accuracy * (1 - refused / total))
    return Verification(
        overlap=overlap,
        accuracy=by_feature[list(scores)[-1]].accuracy,
        pairs=total,
        by_feature=by_feature,
        refused_pairs=refused or None,
    )


def identification(templates: Tensor, labels: Indices) -> Identification:
    """Every second person with several photos is enrolled by the first; the rest are probes."""
    people, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    enrolled, entries = people[counts > 1][::2], firsts[counts > 1][::2]
    known = np.isin(labels, enrolled)
    own = torch.from_numpy(np.searchsorted(enrolled, labels).clip(max=len(enrolled) - 1))
    best, ranks, gallery = [], [], templates[entries]
    for probes, columns in zip(templates.split(1024), own.split(1024), strict=True):
        scores = (probes @ gallery.T).cpu()
        best.append(scores.amax(1))
        ranks.append((scores >= scores.gather(1, columns[:, None])).sum(1))  # a tie counts against
    top = torch.cat(best).numpy()
    place = torch.cat(ranks).numpy()
    mated = known.copy()
    mated[entries] = False
    return metrics.identification(top[mated], place[mated], top[~known], len(entries))
