"""subspace_fuse on PyTorch's own operators, a block of samples at a time."""

import torch
from torch import Tensor

from ...reference import widen, widened
from ..layout import block_size, blocks
from ..library_product import multiply, multiply_into
from .op import Gradients, Inputs, Saved


def _weigh(projected: Tensor, centers: Tensor, n: int, d: int) -> tuple[Tensor, Tensor, Tensor]:
    """P and P - M as [samples, n, k, f], and sw as [samples, n, k, 1]."""
    p = widen(projected).view(-1, n, *centers.shape)
    offset = p - centers
    return p, offset, offset.square().sum(-1, keepdim=True).div_(-d).exp_()


def forward(inputs: Inputs, saved: Saved, fused: Tensor) -> None:
    saved.fill_copies(inputs)
    features, weight = saved.operands(inputs)
    (n, d), width = features.shape[-2:], weight.shape[1]
    features, fused = features.view(-1, n, d), fused.view(-1, width)
    for block in blocks(len(features), block_size(features, n * width)):
        rows = features[block].view(-1, d)
        if saved.projected is None:
            projected = multiply(rows, weight)
        else:
            projected = saved.projected.view(-1, n, width)[block].view(-1, width)
            multiply_into(projected, rows, weight)
        p, _, sw = _weigh(projected, inputs.centers, n, d)
        fused[block] = (sw * p).sum(1).flatten(1)


def backward(inputs: Inputs, saved: Saved, grad: Tensor, gradients: Gradients) -> None:
    assert saved.projected is not None
    (features, weight), centers = saved.operands(inputs), inputs.centers
    (n, d), width, wide = features.shape[-2:], weight.shape[1], widened(grad.dtype)
    features, projected = features.view(-1, n, d), saved.projected.view(-1, n, width)
    grad_centers = torch.zeros_like(centers, dtype=wide)
    grad_weight = None if gradients.weight is None else weight.new_empty((d, width), dtype=wide)
    for block in blocks(len(features), block_size(features, n * width)):
        p, offset, sw = _weigh(projected[block], centers, n, d)
        g = widen(grad.view(-1, 1, *centers.shape)[block])
        pulled = offset.mul_((g * p).sum(-1, keepdim=True).mul_(sw).mul_(2 / d))
        grad_centers += pulled.sum((0, 1))
        grad_projected = pulled.neg_().addcmul_(sw, g).view(-1, width).to(grad.dtype)
        if gradients.features is not None:
            out = gradients.features.view(-1, n, d)[block].view(-1, d)
            multiply_into(out, grad_projected, weight.T)
        if grad_weight is not None:
            rows = features[block].view(-1, d)
            multiply_into(grad_weight, rows.T, grad_projected, add=block.start > 0)
    for gradient, total in (gradients.weight, grad_weight), (gradients.centers, grad_centers):
        if gradient is not None and total is not None:
            gradient.copy_(total)
