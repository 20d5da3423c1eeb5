"""The raw operators: they allocate outputs and call a back end, and know nothing of autograd.

A back end is a module with `forward` and `backward`. It gets contiguous tensors (the weight and its
gradient may be column-major), and fills every output that is not None.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ...backends import BACKENDS
from ..checks import check_launch, check_result
from ..dispatch import launcher, raw_operator
from ..layout import dense_matrix, empty_dense, empty_matrix
from .checks import check_inputs

Outputs = tuple[Tensor | None, ...]


def _check_forward(features: Tensor, weight: Tensor, centers: Tensor, *options: Any) -> None:
    check_inputs(features, weight, centers)
    check_launch(options[-1], BACKENDS, features, weight, features.dtype)


def _allocate_forward(
    features: Tensor, weight: Tensor, centers: Tensor, keep: bool, *_: Any
) -> tuple[Tensor, Any]:
    *batch, n, _d = features.shape
    width = weight.shape[1]
    fused = features.new_empty((*batch, width))
    return fused, features.new_empty((*batch, n, width)) if keep else None


@raw_operator(
    "subspace_fuse_forward(Tensor features, Tensor weight, Tensor centers, bool keep, str backend)"
    " -> (Tensor, Tensor)",
    _check_forward,
    _allocate_forward,
)
def forward(features: Tensor, weight: Tensor, centers: Tensor, keep: bool, backend: str) -> Outputs:
    """The fused feature [..., k*f] and, with `keep`, the projection [..., n, k*f]."""
    fused, projected = _allocate_forward(features, weight, centers, keep)
    launcher("fusion", backend).forward(
        features.contiguous(), dense_matrix(weight), centers.contiguous(), fused, projected
    )
    return fused, projected


def _check_backward(
    features: Tensor,
    weight: Tensor,
    centers: Tensor,
    projected: Tensor,
    grad: Tensor,
    *options: Any,
) -> None:
    _check_forward(features, weight, centers, *options)
    *batch, n, _d = features.shape
    check_result("projected", projected, features, (*batch, n, weight.shape[1]))
    check_result("grad", grad, features, (*batch, weight.shape[1]))


def _allocate_backward(features: Tensor, weight: Tensor, centers: Tensor, *rest: Any) -> Outputs:
    needs = rest[2]
    return (
        empty_dense(features) if needs[0] else None,
        empty_matrix(weight) if needs[1] else None,
        empty_dense(centers) if needs[2] else None,
    )


@raw_operator(
    "subspace_fuse_backward(Tensor features, Tensor weight, Tensor centers, Tensor projected,"
    " Tensor grad, bool[3] needs, str backend) -> (Tensor, Tensor, Tensor)",
    _check_backward,
    _allocate_backward,
)
def backward(
    features: Tensor,
    weight: Tensor,
    centers: Tensor,
    projected: Tensor,
    grad: Tensor,
    needs: Sequence[bool],
    backend: str,
) -> Outputs:
    """Those gradients of features, weight and centers that `needs` asks for."""
    gradients = _allocate_backward(features, weight, centers, projected, grad, needs)
    launcher("fusion", backend).backward(
        features.contiguous(),
        dense_matrix(weight),
        centers.contiguous(),
        projected.contiguous(),
        grad.contiguous(),
        *gradients,
    )
    return gradients
