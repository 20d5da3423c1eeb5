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
    """The accuracy of each feature's classifier and, as the headline, of decision fusion."""
    network, weight = model.network, model.class_weight.to(features.device)

    def accuracy(x: Tensor, center: Tensor | None = None) -> float:
        _, best = mk.top_classes(x, weight, decision_center=center)
        return torch.eq(best[:, 0].cpu(), labels).double().mean().item()

    by_feature = {name: accuracy(features[:, i]) for i, name in enumerate(network.feature_names)}
    if network.fuses:
        by_feature[DECISION_FUSION] = accuracy(features, network.decision_center)
    headline = by_feature[DECISION_FUSION if network.fuses else network.feature_names[0]]
    return ClosedSet(accuracy=headline, photos=len(labels), by_feature=by_feature, overlap=overlap)
