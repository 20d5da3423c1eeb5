"""center_weights, and the rows that are scored against the class weights: equations 4 and 5."""

import torch
from torch import Tensor

from ...backends import choose_backend
from ..checks import check_center, check_tensor, shape_error
from ..dispatch import needs_reference
from . import raw
from .function import Rows, eager


def center_weights(features: Tensor, center: Tensor) -> Tensor:
    """Equations 4 and 7, exp(-|F - DM|² / d): features [..., d], center [d] -> [...]."""
    check_tensor("features", features)
    if not features.ndim:
        raise shape_error("features", features, "[..., d]")
    check_center("center", center, features)
    weights = _run(features, center, True, "auto")
    if features.dtype is center.dtype is weights.dtype:
        return weights
    return weights.to(torch.promote_types(features.dtype, center.dtype))


def scored_rows(features: Tensor, center: Tensor | None, backend: str) -> Tensor:
    """`reference.scored_rows`. `backend` is that of the operator that will score them."""
    return _run(features, center, False, "reference" if backend == "reference" else "auto")


def _run(features: Tensor, center: Tensor | None, weights_only: bool, backend: str) -> Tensor:
    inputs = (features,) if center is None else (features, center)
    backend = choose_backend(backend, features.device, features.dtype, raw.BACKENDS)
    if backend == "reference" or not features.numel() or needs_reference(*inputs):
        return eager(weights_only, *inputs)
    if torch.is_grad_enabled() and (features.requires_grad or inputs[-1].requires_grad):
        return Rows.apply(features, center, weights_only, backend)
    return raw.forward(features, center, weights_only, backend)
