"""Comparing photos through their templates."""

import logging

import numpy as np
import torch
from torch import Tensor

import mlff_kernels as mk

from ..data.faces import Indices
from ..data.pairs import Pairs
from ..models.model import FaceModel
from . import metrics
from .results import Identification, Verification

log = logging.getLogger(__name__)

WEIGHTED = "weighted similarity"


def headline(model: FaceModel) -> str:
    """The score that templates give."""
    return WEIGHTED if model.network.fuses else model.network.feature_names[0]


def pair_scores(model: FaceModel, features: Tensor, pairs: Pairs) -> dict[str, metrics.Scores]:
    """Equation 6 for each feature and the weighted similarity."""
    network = model.network
    vectors = dict(
        zip(network.feature_names, mk.reference.normalize(features).unbind(1), strict=True)
    )
    if network.fuses:
        vectors["equation 8"] = network.templates(features, unit=False)
        vectors[WEIGHTED] = network.templates(features)
    return {
        name: (x[pairs.first] * x[pairs.second]).sum(1).cpu().numpy() for name, x in vectors.items()
    }


def verification(
    scores: dict[str, metrics.Scores], pairs: Pairs, headline: str, overlap: str
) -> Verification:
    if pairs.same.all() or not pairs.same.any():  # any threshold far enough out would be perfect
        log.warning("All %d pairs are of one kind, so they give no accuracy.", len(pairs.same))
        return Verification(overlap=overlap, accuracy=None, pairs=len(pairs.same), by_feature={})
    by_feature = {
        name: metrics.verification(x, pairs.same, pairs.folds) for name, x in scores.items()
    }
    accuracy = by_feature[headline].accuracy
    return Verification(
        overlap=overlap, accuracy=accuracy, pairs=len(pairs.same), by_feature=by_feature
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
