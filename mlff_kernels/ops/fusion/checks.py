"""What subspace_fuse accepts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..checks import check_device, check_floating, check_like, check_tensor, shape_error
from ..dispatch import autocast, autocast_dtype


def stack_levels(levels: Sequence[Tensor]) -> Tensor:
    """n tensors [..., d] -> [..., n, d]."""
    if not isinstance(levels, (list, tuple)):
        raise TypeError(
            f"features: got {type(levels).__name__}, expected a tensor or a list of them"
        )
    if not levels:
        raise ValueError("features: got an empty list, expected at least one level")
    for index, level in enumerate(levels):
        check_tensor(f"features[{index}]", level)
    if (dtype := autocast_dtype(levels[0])) is not None:
        levels = [autocast(level, dtype) for level in levels]
    first = levels[0]
    if not first.ndim:
        raise shape_error("features[0]", first, "[..., d]")
    for index, level in enumerate(levels[1:], 1):
        name = f"features[{index}]"
        if level.shape != first.shape:
            raise shape_error(name, level, f"{list(first.shape)}, as features[0] has")
        if level.dtype is not first.dtype:
            raise TypeError(f"{name}: got dtype {level.dtype}, expected {first.dtype}")
        check_device(name, level, first.device)
    return torch.stack(levels, dim=-2)


def check_inputs(features: Tensor, weight: Tensor, centers: Tensor) -> None:
    if features.ndim < 2:
        raise shape_error("features", features, "[..., n, d]")
    if centers.ndim != 2:
        raise shape_error("centers", centers, "[k, f]")
    d, width = features.shape[-1], centers.numel()
    if weight.shape != (d, width):
        sources = f"features {list(features.shape)} and centers {list(centers.shape)}"
        raise shape_error("weight", weight, f"[d, k*f] = [{d}, {width}] for {sources}")
    check_floating("features", features)
    device, dtype = features.device, features.dtype
    check_like("weight", weight, device, dtype)
    check_like("centers", centers, device, dtype)
