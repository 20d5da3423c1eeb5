"""center_weights, and the rows that are scored against the class weights: equations 4 and 5."""

import torch
from torch import Tensor

from ... import reference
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
    weights = _run(features, center, True)
    if features.dtype is center.dtype is weights.dtype:
        return weights
    return weights.to(torch.promote_types(features.dtype, center.dtype))


def scored_rows(features: Tensor, center: Tensor | None, backend: str) -> Tensor:
    """`reference.scored_rows`. `backend` is that of the operator that will score them."""
    if backend == "reference":
        return reference.scored_rows(features, center)
    return _run(features, center, False)


def _run(features: Tensor, center: Tensor | None, weights_only: bool) -> Tensor:
    inputs = (features,) if center is None else (features, center)
    if not can_use_helper(*inputs):
        return eager(weights_only, *inputs)
    if torch.is_grad_enabled() and (features.requires_grad or inputs[-1].requires_grad):
        return Rows.apply(features, center, weights_only)
    return cpu.forward(features, center, weights_only)
