"""What several back ends do alike."""

import torch
from torch import Tensor

from ...native import DTYPE_CODES
from ..layout import is_column_major


def describe(features: Tensor, weight: Tensor, centers: Tensor) -> tuple[int, ...]:
    """(samples, n, d, k, f, dtype, weight is column-major), as the native modules take them."""
    shape = features.shape
    n, d = shape[-2], shape[-1]
    k, f = centers.shape
    samples = features.numel() // (n * d)
    return samples, n, d, k, f, DTYPE_CODES[features.dtype], is_column_major(weight)


def library_gradients(
    features: Tensor,
    weight: Tensor,
    grad_projected: Tensor,
    grad_features: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    """dF = dP Wᵀ and dW = Fᵀ dP by PyTorch's matrix product."""
    d, width = weight.shape
    grad_projected = grad_projected.view(-1, width)
    if grad_features is not None:
        torch.mm(grad_projected, weight.T, out=grad_features.view(-1, d))
    if grad_weight is not None:
        torch.mm(features.view(-1, d).T, grad_projected, out=grad_weight)
