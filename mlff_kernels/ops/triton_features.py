"""Features in Triton, a tile of rows at a time: their lengths, their weights dw, and gradients.

Pointers to rows are [ROWS, 1], and so is whatever each row has one of.
"""

import triton
import triton.language as tl
from torch import Tensor

from .layout import cdiv, power_of_two
from .library_product import sum_into
from .triton_launch import Tiling, launch

ROWS = 8
TINY_SQUARE = tl.constexpr(1e-24)  # a vector this short counts as 1 long, as in the reference


def row_tiling(d: int) -> Tiling:
    return {"ROWS": ROWS, "WIDTH": min(max(16, power_of_two(d)), 128 if d % 16 else 256)}


@triton.jit
def load_part(rows: tl.tensor, exists: tl.tensor, col: tl.tensor, d: tl.tensor) -> tl.tensor:
    return tl.load(rows + col, exists & (col < d), other=0.0).to(tl.float32)


@triton.jit
def measure(
    rows: tl.tensor, centers: tl.tensor, exists: tl.tensor, d: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """1 / |F|, whether F is tiny, and dw, which is 1 if `centers` is None."""
    squares = tl.zeros((rows.shape[0], WIDTH), tl.float32)
    distance = tl.zeros((rows.shape[0], WIDTH), tl.float32)
    for done in range(0, d, WIDTH):
        col = done + tl.arange(0, WIDTH)[None, :]
        x = load_part(rows, exists, col, d)
        squares += x * x
        if centers is not None:
            offset = x - load_part(centers, exists, col, d)
            distance += offset * offset
    squared_length = tl.sum(squares, 1)[:, None]
    tiny = squared_length < TINY_SQUARE
    inverse = 1 / tl.sqrt_rn(tl.where(tiny, 1.0, squared_length))
    return inverse, tiny, tl.exp(-tl.sum(distance, 1)[:, None] / d)


@triton.jit
def store_scaled(
    out: tl.tensor,
    rows: tl.tensor,
    factor: tl.tensor,
    exists: tl.tensor,
    d: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    for done in range(0, d, WIDTH):
        col = done + tl.arange(0, WIDTH)[None, :]
        tl.store(out + col, load_part(rows, exists, col, d) * factor, exists & (col < d))


@triton.jit(do_not_specialize=["samples", "levels", "parts"])
def feature_gradients_kernel(
    features: tl.tensor,
    center: tl.tensor,
    grad_units: tl.tensor,
    grad_dw: tl.tensor,
    unit: tl.tensor,
    grad_features: tl.tensor,
    center_parts: tl.tensor,
    samples: tl.tensor,
    levels: tl.tensor,
    parts: tl.tensor,
    d: tl.tensor,
    OWN_CENTERS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """dF, and the centre's gradient in parts: each program's or, with OWN_CENTERS, each row's."""
    program = tl.program_id(0).to(tl.int64)
    count = tl.cast(samples, tl.int64) * levels
    row = program * ROWS + tl.arange(0, ROWS)[:, None]
    exists, by_level = row < count, row % levels * samples + row // levels
    rows, factor = features + row * d, 1.0
    if unit is not None:
        factor = tl.load(unit)
    if center is not None:
        centers = center + row // levels * (d if OWN_CENTERS else 0)
        inverse, tiny, dw = measure(rows, centers, exists, d, WIDTH)
        sums = tl.zeros((ROWS, 32), tl.float32)
        for done in range(0, parts, 32):
            part = done + tl.arange(0, 32)[None, :]
            sums += tl.load(grad_dw + part * count + by_level, exists & (part < parts), other=0.0)
        pull = tl.where(exists, tl.sum(sums, 1)[:, None] * factor * dw * 2 / d, 0.0)
    else:
        inverse, tiny, dw = measure(rows, None, exists, d, WIDTH)
    if grad_units is not None:
        # Scaling to length 1 takes from a gradient its part along the feature.
        grads, along = grad_units + by_level * d, tl.zeros((ROWS, WIDTH), tl.float32)
        for done in range(0, d, WIDTH):
            col = done + tl.arange(0, WIDTH)[None, :]
            along += load_part(rows, exists, col, d) * load_part(grads, exists, col, d)
        radial = tl.where(tiny, 0.0, tl.sum(along, 1)[:, None] * inverse * inverse)

    for done in range(0, d, WIDTH):
        col = done + tl.arange(0, WIDTH)[None, :]
        x, grad = load_part(rows, exists, col, d), tl.zeros((ROWS, WIDTH), tl.float32)
        if grad_units is not None:
            grad = (load_part(grads, exists, col, d) - radial * x) * (inverse * factor)
        if center is not None:
            pulled = pull * (x - load_part(centers, exists, col, d))
            grad -= pulled
            if center_parts is not None:
                if OWN_CENTERS:
                    tl.store(center_parts + by_level * d + col, pulled, exists & (col < d))
                else:
                    tl.store(center_parts + program * d + col, tl.sum(pulled, 0)[None, :], col < d)
        if grad_features is not None:
            tl.store(grad_features + row * d + col, grad, exists & (col < d))


def feature_gradients(
    *,
    features: Tensor,
    center: Tensor | None,
    levels: int,
    grad_units: Tensor | None,
    grad_dw: Tensor | None,
    unit: Tensor | None,
    grad_features: Tensor | None,
    grad_center: Tensor | None,
) -> None:
    """Fills the last two from the gradients of the features at length 1, [levels, samples, d], and
    of dw, [parts, levels, samples]. Both have been divided by `unit`, if there is one."""
    d = features.shape[-1]
    count, own_centers = features.numel() // d, center is not None and center.ndim == 2
    programs, center_parts = cdiv(count, ROWS), None
    if grad_center is not None and grad_dw is not None:
        center_parts = grad_dw.new_empty((levels if own_centers else programs, *grad_center.shape))
    launch(
        feature_gradients_kernel,
        features,
        programs,
        features=features,
        center=center,
        grad_units=grad_units,
        grad_dw=grad_dw,
        unit=unit,
        grad_features=grad_features,
        center_parts=center_parts,
        samples=count // levels,
        levels=levels,
        parts=0 if grad_dw is None else grad_dw.numel() // count,
        d=d,
        OWN_CENTERS=own_centers,
        **row_tiling(d),
    )
    if grad_center is not None and center_parts is not None:
        sum_into(grad_center, center_parts)
