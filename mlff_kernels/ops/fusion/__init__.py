"""subspace_fuse: equations 1-3."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import reference
from ...backends import choose_backend
from ..checks import check_tensor
from ..dispatch import autocast, autocast_dtype, needs_reference
from . import raw
from .checks import check_inputs, stack_levels
from .function import SubspaceFuse


def subspace_fuse(
    features: Tensor | Sequence[Tensor], weight: Tensor, centers: Tensor, *, backend: str = "auto"
) -> Tensor:
    """Projects n levels into k subspaces and sums them, each weighted by exp(-|P - M|² / d).

    Args:
        features: [..., n, d], or a list of n tensors [..., d].
        weight: [d, k*f], the k projections side by side.
        centers: [k, f].
        backend: "auto", or one of `available_backends(device)`.

    Returns:
        [..., k*f], in the inputs' dtype or, under autocast, in autocast's.
    """
    if not isinstance(features, Tensor):
        features = stack_levels(features)
    check_tensor("features", features)
    check_tensor("weight", weight)
    check_tensor("centers", centers)
    if (dtype := autocast_dtype(features)) is not None:
        features, weight, centers = (autocast(x, dtype) for x in (features, weight, centers))
    check_inputs(features, weight, centers)
    backend = choose_backend(backend, features.device, features.dtype)
    if (
        backend == "reference"
        or not (features.numel() and weight.numel())
        or needs_reference(features, weight, centers)
    ):
        return reference.subspace_fuse(features, weight, centers)
    if torch.is_grad_enabled() and (
        features.requires_grad or weight.requires_grad or centers.requires_grad
    ):
        return SubspaceFuse.apply(features, weight, centers, backend)
    return raw.forward(features, weight, centers, False, backend)[0]
