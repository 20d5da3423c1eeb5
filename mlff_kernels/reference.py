"""Every operator in plain PyTorch. Equation numbers are those of docs/method.md."""

from collections.abc import Sequence

import torch
from torch import Tensor


def subspace_fuse(features: Tensor | Sequence[Tensor], weight: Tensor, centers: Tensor) -> Tensor:
    """Equations 1-3: features [..., n, d], weight [d, k*f], centers [k, f] -> [..., k*f]."""
    if not isinstance(features, Tensor):
        features = torch.stack(tuple(features), dim=-2)
    d = features.shape[-1]
    projected = (features @ weight).unflatten(-1, centers.shape)
    # The two casts matter only under autocast, where this acts as a linear layer does.
    distance = (projected - centers.to(projected.dtype)).square().sum(-1, keepdim=True)
    sw = torch.exp(-distance / d)
    return (sw * projected).sum(-3).flatten(-2).to(projected.dtype)
