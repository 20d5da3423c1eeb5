"""The rows that are scored against the class weights."""

import torch
from torch import Tensor

from ... import reference


def unit_rows(features: Tensor) -> Tensor:
    return reference.normalize(reference.widen(features))


def decision_rows(features: Tensor, center: Tensor) -> Tensor:
    """[B, n+1, d] -> [B, n+2, d]: the unit features, then the row whose scores are DF.

    All features share one classifier, so Σ dw·CF (equation 5) is the score of Σ dw·F/|F|.
    """
    features = reference.widen(features)
    unit = reference.normalize(features)
    decision = (reference.center_weights(features, center)[..., None] * unit).sum(1, keepdim=True)
    return torch.cat([unit, decision], 1)
