"""Tilings and launches for the Triton kernels of subspace_fuse."""

import math

import torch
from torch import Tensor

from ..triton_product import parts_for, product
from ..tuning import Tiling, cdiv, launch, power_of_two, precision
from .common import library_gradients
from .triton_kernels import backward_kernel, forward_kernel, wide_forward_kernel

SMALL_BATCH_ROWS = 4096  # up to here, large tiles would leave multiprocessors idle
WIDEST = 256  # the widest subspace that one tile holds
CENTER_PARTS = 512

# (rows, columns, depth, warps, stages, whether a tile holds several levels of a sample)
SMALL_BATCH = [(16, 64, 64, 4, 4, True), (64, 64, 64, 4, 3, True), (32, 128, 32, 4, 4, True)]
LARGE_BATCH = [(128, 128, 64, 8, 3, True), (64, 128, 64, 8, 4, False), (64, 64, 32, 4, 3, False)]
# (samples, columns, depth, warps, stages)
WIDE = [(64, 128, 32, 8, 3), (16, 128, 32, 4, 3)]
WIDE_FLOAT32 = [(64, 64, 16, 8, 3), (16, 128, 16, 4, 3)]


def forward_tilings(
    dtype: torch.dtype, n: int, d: int, k: int, f: int, small: bool, *_: object
) -> list[Tiling]:
    """The regime's tiles, reshaped to hold whole subspaces within the registers."""
    width = power_of_two(f)
    aligned = d % 16 == 0 and (f == width or f % 16 == 0)
    tilings = []
    for rows, cols, depth, warps, stages, stacked in SMALL_BATCH if small else LARGE_BATCH:
        subspaces = max(min(cols // width, power_of_two(k)), cdiv(16, width))
        cols = subspaces * width
        levels = min(power_of_two(n), 16) if small else math.gcd(n, 8 if stacked else 1)
        # Sums that a thread can hold: half if levels take turns, since their total is kept too;
        # less again if loads cannot be 16 bytes wide, since each value then needs an address.
        budget = 64 // (1 if levels >= n else 2) // (1 if aligned else dtype.itemsize)
        if rows * cols > budget * 32 * warps:
            warps, rows = 8, max(16, min(rows, budget * 256 // cols))
        if cols == WIDEST or not aligned:
            depth = 32
        if dtype is torch.float32:
            depth = 16 if rows * cols >= 8192 else depth // 2
        tiling = {
            "SAMPLES": rows // levels,
            "LEVELS": levels,
            "SUBSPACES": subspaces,
            "WIDTH": width,
            "DEPTH": depth,
            "num_warps": warps,
            "num_stages": stages,
        }
        if tiling not in tilings:
            tilings.append(tiling)
    return tilings


def wide_tilings(dtype: torch.dtype, *_: object) -> list[Tiling]:
    names = "SAMPLES", "WIDTH", "DEPTH", "num_warps", "num_stages"
    table = WIDE_FLOAT32 if dtype is torch.float32 else WIDE
    return [dict(zip(names, sizes, strict=True)) for sizes in table]


def backward_tilings(k: int, f: int) -> list[Tiling]:
    """This kernel is bound by memory, and one tiling serves."""
    width = min(power_of_two(f), 1024)
    subspaces = max(1, min(128 // width, power_of_two(k)))
    return [{"ROWS": 1024 // (subspaces * width), "SUBSPACES": subspaces, "WIDTH": width}]


def forward(
    features: Tensor, weight: Tensor, centers: Tensor, fused: Tensor, projected: Tensor | None
) -> None:
    (n, d), (k, f) = features.shape[-2:], centers.shape
    samples = features.numel() // (n * d)
    constants = n, d, k, f, *weight.stride(), precision(features.dtype)
    problem = (
        features.dtype,
        n,
        d,
        k,
        f,
        samples * n <= SMALL_BATCH_ROWS,
        projected is None,
        constants,
    )
    tensors = features, weight, centers, fused, projected

    def programs(tiling: Tiling) -> int:
        return cdiv(samples, tiling["SAMPLES"]) * cdiv(k, tiling.get("SUBSPACES", 1))

    if f <= WIDEST:
        arguments = *tensors, samples, *constants
        launch(forward_kernel, features, problem, forward_tilings, programs, arguments)
    else:
        sw = features.new_empty((samples, n, k), dtype=torch.float32)
        wide_arguments = *tensors, sw, samples, *constants
        launch(wide_forward_kernel, features, problem, wide_tilings, programs, wide_arguments)


def backward(
    features: Tensor,
    weight: Tensor,
    centers: Tensor,
    projected: Tensor,
    grad: Tensor,
    grad_features: Tensor | None,
    grad_weight: Tensor | None,
    grad_centers: Tensor | None,
) -> None:
    (n, d), (k, f) = features.shape[-2:], centers.shape
    rows = features.numel() // d
    parts = min(cdiv(rows, 8), CENTER_PARTS)
    center_parts = None
    if grad_centers is not None:
        center_parts = features.new_empty((parts, k, f), dtype=torch.float32)
    only_centers = grad_features is None and grad_weight is None
    grad_projected = None if only_centers else torch.empty_like(projected)
    launch(
        backward_kernel,
        features,
        (k, f),
        backward_tilings,
        lambda tiling: parts * cdiv(k, tiling["SUBSPACES"]) * cdiv(f, tiling["WIDTH"]),
        (projected, centers, grad, grad_projected, center_parts, rows, parts, n, d, k, f),
    )
    if grad_centers is not None and center_parts is not None:
        grad_centers.copy_(center_parts.sum(0))
    if grad_projected is None:
        return
    if precision(features.dtype) != "tf32x3":
        library_gradients(features, weight, grad_projected, grad_features, grad_weight)
        return
    # In full float32, PyTorch's product does not use tensor cores.
    grad_projected = grad_projected.view(rows, k * f)
    if grad_features is not None:
        product(grad_projected, weight.T, grad_features.view(rows, d))
    if grad_weight is not None:
        weight_parts = features.new_empty((parts_for(d, k * f, rows), d, k * f))
        product(features.view(rows, d).T, grad_projected, weight_parts)
        torch.sum(weight_parts, 0, out=grad_weight)
