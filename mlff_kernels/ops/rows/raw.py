"""The raw operators: they allocate outputs and call a back end, and know nothing of autograd.

A back end is a module with `forward` and `backward`. It gets contiguous tensors, and fills every
output that is not None. The result is `reference.scored_rows` or, with `weights_only`,
`reference.center_weights`; either is float32, or float64 if the features are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..checks import check_floating, check_launch, check_result, check_stored, shape_error
from ..dispatch import launcher, raw_operator
from ..layout import empty_dense

BACKENDS = ("cpu", "reference")
Outputs = tuple[Tensor | None, ...]


def _result(
    features: Tensor, center: Tensor | None, weights_only: bool
) -> tuple[Sequence[int], torch.dtype]:
    dtype = torch.float64 if features.dtype is torch.float64 else torch.float32
    shape = features.shape
    if weights_only or center is None:
        return shape[:-1] if weights_only else shape, dtype
    return (*shape[:-2], shape[-2] + 1, shape[-1]), dtype


def _check_forward(
    features: Tensor, center: Tensor | None, weights_only: bool, backend: str
) -> None:
    if features.ndim < (1 if weights_only or center is None else 2):
        raise shape_error("features", features, "[..., n+1, d]")
    check_floating("features", features)
    check_launch(backend, BACKENDS, features, features, features.dtype)
    if center is not None:
        check_stored("center", center, features, features.shape[-1:], features.dtype)


def _allocate_forward(
    features: Tensor, center: Tensor | None, weights_only: bool, *_: Any
) -> Tensor:
    shape, dtype = _result(features, center, weights_only)
    return features.new_empty(shape, dtype=dtype)


@raw_operator(
    "rows_forward(Tensor features, Tensor? center, bool weights_only, str backend) -> Tensor",
    _check_forward,
    _allocate_forward,
)
def forward(features: Tensor, center: Tensor | None, weights_only: bool, backend: str) -> Tensor:
    result = _allocate_forward(features, center, weights_only)
    center = None if center is None else center.contiguous()
    launcher("rows", backend).forward((features.contiguous(), center, result), weights_only)
    return result


def _check_backward(features: Tensor, center: Tensor | None, grad: Tensor, *options: Any) -> None:
    _needs, weights_only, backend = options
    _check_forward(features, center, weights_only, backend)
    shape, dtype = _result(features, center, weights_only)
    check_result("grad", grad, features, tuple(shape), dtype)


def _allocate_backward(features: Tensor, center: Tensor | None, *rest: Any) -> Outputs:
    needs = rest[1]
    return (
        empty_dense(features) if needs[0] else None,
        empty_dense(center) if needs[1] and center is not None else None,
    )


@raw_operator(
    "rows_backward(Tensor features, Tensor? center, Tensor grad, bool[2] needs, bool weights_only,"
    " str backend) -> (Tensor, Tensor)",
    _check_backward,
    _allocate_backward,
)
def backward(
    features: Tensor,
    center: Tensor | None,
    grad: Tensor,
    needs: Sequence[bool],
    weights_only: bool,
    backend: str,
) -> Outputs:
    """Those gradients of the features and the centre that `needs` asks for."""
    gradients = _allocate_backward(features, center, grad, needs)
    center = None if center is None else center.contiguous()
    tensors = features.contiguous(), center, grad.contiguous(), *gradients
    launcher("rows", backend).backward(tensors, weights_only)
    return gradients
