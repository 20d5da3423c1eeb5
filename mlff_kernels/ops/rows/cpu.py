"""Launches csrc/cpu/rows.h. The result is float32, or float64 if the features are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, run_on_cpu
from ..layout import empty_dense


def _sizes(features: Tensor, center: Tensor | None, weights_only: bool) -> tuple[int, ...]:
    d = features.shape[-1]
    levels = 1 if weights_only or center is None else features.shape[-2]
    dtypes = DTYPE_CODES[features.dtype], 0 if center is None else DTYPE_CODES[center.dtype]
    return features.numel() // (levels * d), levels, d, *dtypes, weights_only


def forward(features: Tensor, center: Tensor | None, weights_only: bool) -> Tensor:
    shape = list(features.shape)
    if weights_only:
        del shape[-1]
    elif center is not None:
        shape[-2] += 1
    dtype = torch.float64 if features.dtype is torch.float64 else torch.float32
    result = features.new_empty(shape, dtype=dtype)
    tensors = features.contiguous(), center if center is None else center.contiguous(), result
    run_on_cpu(native.cpu.rows_forward, tensors, _sizes(features, center, weights_only))
    return result


def backward(
    features: Tensor, center: Tensor | None, grad: Tensor, needs: Sequence[bool], weights_only: bool
) -> tuple[Tensor | None, ...]:
    """Those gradients of the features and the centre that `needs` asks for."""
    gradients = (
        empty_dense(features) if needs[0] else None,
        empty_dense(center) if needs[1] and center is not None else None,
    )
    center = center if center is None else center.contiguous()
    tensors = features.contiguous(), center, grad.contiguous(), *gradients
    run_on_cpu(native.cpu.rows_backward, tensors, _sizes(features, center, weights_only))
    return gradients
