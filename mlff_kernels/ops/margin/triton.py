"""Tilings and launches for the Triton kernels of class_scores."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import reference
from ..triton_product import PROGRAMS, parts_for, product
from ..tuning import Tiling, cdiv, launch, precision
from .triton_kernels import backward_kernel, forward_kernel, merge_kernel

CHUNK_BYTES = 16 << 20  # of the scores' gradient at a time: small enough to stay in a large L2
WIDEST_TILE = 128


def tile_rows(dtype: torch.dtype) -> int:
    return 64 if dtype is torch.float32 else 128


def score_tilings(dtype: torch.dtype, d: int, stored: torch.dtype, *_: object) -> list[Tiling]:
    if d % 16:  # every value is loaded by itself, and needs an address in registers
        sizes = [(32 if dtype is torch.float32 else 64, 16, 8, 3)]
    elif dtype is torch.float32:
        sizes = [(64, 16, 4, 3), (32, 32, 4, 3)]
    elif stored is not dtype:  # the weights pass through registers to be cast
        sizes = [(WIDEST_TILE, 32, 8, 4)]
    else:
        sizes = [(WIDEST_TILE, 32, 8, 4), (64, 64, 8, 3)]
    names = "CLASSES", "DEPTH", "num_warps", "num_stages"
    return [dict(zip(names, size, strict=True), ROWS=tile_rows(dtype)) for size in sizes]


def merge_tilings() -> list[Tiling]:
    return [{"PARTS": PROGRAMS, "num_warps": 1}]


def forward(tensors: Sequence[Tensor], scale: float, ignore_index: int, dtype: torch.dtype) -> None:
    rows, class_weight, labels, lse, inverse_norms, target = tensors
    (count, d), classes = rows.shape, class_weight.shape[0]
    torch.reciprocal(reference.lengths(class_weight, torch.float32)[:, 0], out=inverse_norms)
    row_tiles = cdiv(count, tile_rows(dtype))
    part_classes = cdiv(classes, cdiv(PROGRAMS, row_tiles) * WIDEST_TILE) * WIDEST_TILE
    parts = cdiv(classes, part_classes)
    partials = rows.new_empty((parts, count, 3))
    inputs = rows.to(dtype), class_weight, inverse_norms, labels
    launch(
        forward_kernel,
        rows,
        (dtype, d, class_weight.dtype, precision(dtype), classes.bit_length()),
        score_tilings,
        lambda _: parts * row_tiles,
        (*inputs, partials, count, classes, part_classes, scale, d, precision(dtype)),
    )
    merged = partials, labels, lse, target, count, classes, parts, ignore_index
    launch(merge_kernel, rows, (), merge_tilings, lambda _: count, merged)


def backward(tensors: Sequence[Tensor], scale: float, dtype: torch.dtype) -> None:
    """A chunk of classes at a time: the scores' gradient, then its product with each operand."""
    rows, class_weight, labels, lse, inverse_norms, grad_target, grad_lse = tensors[:7]
    grad_rows, grad_class_weight = tensors[7:]
    (count, d), classes = rows.shape, class_weight.shape[0]
    unit = None
    if dtype is torch.float16:
        # With many classes most of the gradient is below float16's range: move it to the top.
        largest = torch.maximum(grad_target.abs(), grad_lse.abs() * scale).max()
        unit = (largest * inverse_norms.max() / 2**14).clamp_min(1e-30)
        grad_target, grad_lse = grad_target / unit, grad_lse / unit

    step = (
        cdiv(min(classes, CHUNK_BYTES // (count * dtype.itemsize) or 1), WIDEST_TILE) * WIDEST_TILE
    )
    row_tiles = cdiv(count, tile_rows(dtype))
    operand = rows.to(dtype)
    grad_products = rows.new_empty((count, step), dtype=dtype)
    radial = rows.new_empty((row_tiles, step))
    row_parts = rows.new_empty((parts_for(count, d, step), count, d))

    def run_chunk(first: int, size: int) -> None:
        weight, grad = class_weight[first : first + size], grad_products[:, :size]
        inputs = operand, weight, inverse_norms[first:], labels, lse, grad_target, grad_lse
        launch(
            backward_kernel,
            rows,
            (dtype, d, class_weight.dtype, precision(dtype), classes.bit_length()),
            score_tilings,
            lambda tiling: row_tiles * cdiv(size, tiling["CLASSES"]),
            (*inputs, grad_products, radial, count, first, size, step, scale, d, precision(dtype)),
        )
        if grad_class_weight is not None:
            out = grad_class_weight[first : first + size]
            product(grad.T, operand, out, scale=unit, radial=(radial[:, :size].sum(0), weight))
        if grad_rows is not None:
            product(grad, weight, row_parts, add=first > 0, scale=unit)

    for first in range(0, classes, step):
        run_chunk(first, min(step, classes - first))
    if grad_rows is not None:
        torch.sum(row_parts, 0, out=grad_rows)
