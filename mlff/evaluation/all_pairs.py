"""Verification on every pair of some photos, which tells models apart where a list cannot."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.faces import Indices
from ..errors import MlffError


def true_accept_rate(
    templates: Tensor | NDArray[np.float32], labels: Indices, far: float = 1e-3
) -> float:
    """The share of same-person pairs above the similarity that `far` of the others exceed."""
    with torch.autocast("cpu", enabled=False):
        x = torch.as_tensor(templates).cpu()
        scores = (x @ x.T).numpy()
    same = labels[:, None] == labels
    if same.all() or same.sum() == len(same):
        raise MlffError("all pairs need at least two people, and one of them with two photos")
    strangers = scores[np.triu(~same, 1)]
    rank = len(strangers) - 1 - int(far * len(strangers))
    return float(np.mean(scores[np.triu(same, 1)] > np.partition(strangers, rank)[rank]))
