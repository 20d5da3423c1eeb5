"""Naming new photos of the people that a model was trained on."""

import torch
from torch import Tensor

import mlff_kernels as mk

from ..models.model import FaceModel
from ..models.overlap import NEW_PHOTOS
from .results import ClosedSet

DECISION_FUSION = "decision fusion"


def closed_set(
    model: FaceModel, features: Tensor, labels: Tensor, overlap: str = NEW_PHOTOS
) -> ClosedSet:
    """The accuracy of each feature's classifier and, as the headline, of decision fusion or else of
    the last feature."""
    network, weight = model.network, model.class_weight.to(features.device)
    best = {
        name: mk.top_classes(features[:, i], weight)[1][:, 0]
        for i, name in enumerate(network.feature_names)
    }
    if network.has_decision_fusion:
        best[DECISION_FUSION] = network.classify(features, weight)
    by_feature = {
        name: torch.eq(x.cpu(), labels).double().mean().item() for name, x in best.items()
    }
    headline = list(by_feature.values())[-1]
    return ClosedSet(accuracy=headline, photos=len(labels), by_feature=by_feature, overlap=overlap)
