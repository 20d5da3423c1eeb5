"""center_weights, and the rows that are scored against the class weights: equations 4 and 5."""

import torch
from torch import Tensor

from ..checks import check_center, check_tensor, shape_error
from ..dispatch import can_use_helper
from . import cpu
from .function import Rows, eager


def center_weights(features: Tensor, center: Tensor) -> Tensor:
    """Equations 4 and 7, exp(-|F - DM|² / d): features [..., d], center [d] -> [...]."""
    check_tensor("features", features)
    if not features.ndim:
        raise shape_error("features", features, "[..., d]")
    check_center("center", center, features)
    # Vectors narrower than a register cost the kernel as much as wider ones.
    many_narrow = features.shape[-1] < 16 and features.numel() > 2048
    weights = _run(features, center, True, "reference" if many_narrow else "auto")
    if features.dtype is center.dtype is weights.dtype:
        return weights
    return weights.to(torch.promote_types(features.dtype, center.dtype))


def scored_rows(features: Tensor, center: Tensor | None, backend: str) -> Tensor:
    """`reference.scored_rows`. `backend` is that of the operator that will score them."""
    return _run(features, center, False, backend)


def _run(features: Tensor, center: Tensor | None, weights_only: bool, backend: str) -> Tensor:
    inputs = (features,) if center is None else (features, center)
    if not can_use_helper(backend, *inputs):
        return eager(weights_only, *inputs)
    if torch.is_grad_enabled() and (features.requires_grad or inputs[-1].requires_grad):
        return Rows.apply(features, center, weights_only)
    return cpu.forward(features, center, weights_only)
