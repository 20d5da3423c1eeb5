"""center_weights on PyTorch's own operators, a block of rows at a time."""

import torch
from torch import Tensor

from ...reference import center_weights, widen
from ..layout import block_size, blocks
from .op import Gradients, Inputs


def pull(features: Tensor, center: Tensor, grad: Tensor) -> Tensor:
    """Each feature's part [..., d] of the centre's gradient. Its own gradient is the opposite."""
    factor = grad * center_weights(features, center) * (2 / features.shape[-1])
    return (features - center).mul_(factor[..., None])


def forward(inputs: Inputs, weights: Tensor) -> None:
    d = len(inputs.center)
    features = inputs.features.view(-1, d)
    for block in blocks(len(features), block_size(features, d)):
        weights.view(-1)[block] = center_weights(widen(features[block]), inputs.center)


def backward(inputs: Inputs, grad: Tensor, gradients: Gradients) -> None:
    d = len(inputs.center)
    features, total = inputs.features.view(-1, d), torch.zeros_like(inputs.center, dtype=grad.dtype)
    for block in blocks(len(features), block_size(features, d)):
        pulled = pull(widen(features[block]), inputs.center, grad.view(-1)[block])
        total += pulled.sum(0)
        if gradients.features is not None:
            gradients.features.view(-1, d)[block] = pulled.neg_()
    if gradients.center is not None:
        gradients.center.copy_(total)
