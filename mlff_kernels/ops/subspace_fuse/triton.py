"""subspace_fuse in Triton: the kernels, then their tilings and launches.

N, D, K and F are the operator's n, d, k and f; a model fixes them, so they are compile-time
constants. A tile's columns are SUBSPACES subspaces, each padded to WIDTH, a power of two. Its rows
are SAMPLES samples times LEVELS levels. Offsets are 64-bit throughout, which is why run-time sizes
are annotated as tensors: Triton reads `int` as 32 bits.
"""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import cdiv, power_of_two
from ..library_product import sum_into
from ..triton_launch import Tiling, launch, precision
from ..triton_product import multiply, multiply_tile
from .op import Gradients, Inputs, Problem, Saved

SMALL_BATCH_ROWS = 4096  # up to here, large tiles would leave multiprocessors idle
WIDEST = 256  # the widest subspace that one tile holds
CENTER_PARTS = 512
CAST_VALUES = 2048


class Tile(NamedTuple):
    rows: int
    cols: int
    depth: int
    warps: int
    stages: int
    small_batch: bool
    stacks_levels: bool  # whether it holds several levels of a sample
    three_passes: bool  # in full float32, whether the backward products are ours or cuBLAS's


TILES = [
    Tile(16, 64, 64, 4, 4, small_batch=True, stacks_levels=True, three_passes=False),
    Tile(64, 64, 64, 4, 3, small_batch=True, stacks_levels=True, three_passes=True),
    Tile(128, 128, 64, 8, 3, small_batch=False, stacks_levels=True, three_passes=True),
    Tile(64, 128, 64, 8, 4, small_batch=False, stacks_levels=False, three_passes=False),
]
# (samples, columns, depth, warps, stages), for a small batch and for a large one
WIDE = [(16, 128, 32, 4, 3), (64, 128, 32, 8, 3)]
WIDE_FLOAT32 = [(16, 128, 16, 4, 3), (64, 64, 16, 8, 3)]


@triton.jit
def _cast_part(
    source: tl.tensor, copy: tl.tensor, part: tl.tensor, count: tl.tensor, VALUES: tl.constexpr
) -> None:
    if copy is not None:
        i = part * VALUES + tl.arange(0, VALUES)
        tl.store(copy + i, tl.load(source + i, i < count).to(tl.float32), i < count)


@triton.jit
def cast_kernel(
    features: tl.tensor,
    weight: tl.tensor,
    cast_features: tl.tensor,
    cast_weight: tl.tensor,
    feature_count: tl.tensor,
    weight_count: tl.tensor,
    VALUES: tl.constexpr,
) -> None:
    """Both of autocast's copies in one launch."""
    program, weight_programs = tl.program_id(0).to(tl.int64), tl.cdiv(weight_count, VALUES)
    if program < weight_programs:
        _cast_part(weight, cast_weight, program, weight_count, VALUES)
    else:
        _cast_part(features, cast_features, program - weight_programs, feature_count, VALUES)


@triton.jit
def _columns(
    tile: tl.tensor, K: tl.constexpr, F: tl.constexpr, SUBSPACES: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's columns of the projection, and which of them exist."""
    i = tl.arange(0, SUBSPACES * WIDTH)
    if F == WIDTH:  # written so that the compiler sees one contiguous run
        col = tile * (SUBSPACES * WIDTH) + i
        exists = col < K * F
    else:
        subspace = tile * SUBSPACES + i // WIDTH
        col = subspace * F + i % WIDTH
        exists = (subspace < K) & (i % WIDTH < F)
    return col[None, :], exists[None, :]


@triton.jit
def _sum_subspaces(x: tl.tensor, SUBSPACES: tl.constexpr) -> tl.tensor:
    """[R, SUBSPACES * WIDTH] -> [R, SUBSPACES]."""
    return tl.sum(tl.reshape(x, (x.shape[0], SUBSPACES, x.shape[1] // SUBSPACES)), 2)


@triton.jit
def _scale_subspaces(x: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """x [R, SUBSPACES * WIDTH] times factor [R, SUBSPACES]."""
    split = tl.reshape(x, (x.shape[0], factor.shape[1], x.shape[1] // factor.shape[1]))
    return tl.reshape(split * factor[:, :, None], x.shape)


@triton.jit(do_not_specialize=["samples"])
def forward_kernel(
    features: tl.tensor,
    weight: tl.tensor,
    centers: tl.tensor,
    fused: tl.tensor,
    projected: tl.tensor,
    samples: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    W_ROW: tl.constexpr,
    W_COL: tl.constexpr,
    PRECISION: tl.constexpr,
    SAMPLES: tl.constexpr,
    LEVELS: tl.constexpr,
    SUBSPACES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Equations 1-3 for subspaces that fit a tile."""
    # Programs that share rows are neighbours, so that the features come from memory once.
    program = tl.program_id(0).to(tl.int64)
    tiles: tl.constexpr = (K + SUBSPACES - 1) // SUBSPACES
    first = program // tiles * SAMPLES
    col, col_exists = _columns(program % tiles, K, F, SUBSPACES, WIDTH)
    i = tl.arange(0, SAMPLES * LEVELS)[:, None]

    total = tl.zeros((SAMPLES * LEVELS, SUBSPACES * WIDTH), tl.float32)
    for done in range(0, N, LEVELS):
        sample, level = first + i // LEVELS, done + i % LEVELS
        row, row_exists = sample * N + level, (sample < samples) & (level < N)
        a, b = features + row * D, weight + col * W_COL
        p = multiply_tile(a, row_exists, 1, b, col_exists, W_ROW, D, PRECISION, DEPTH)
        if projected is not None:
            tl.store(projected + row * (K * F) + col, p, row_exists & col_exists)
        offset = p - tl.load(centers + col, col_exists, other=0.0).to(tl.float32)
        if F != WIDTH:  # padding holds NaN if a feature is infinite
            offset = tl.where(col_exists, offset, 0.0)
        weighted = _scale_subspaces(
            p, tl.exp(_sum_subspaces(offset * offset, SUBSPACES) * (-1 / D))
        )
        total += weighted if N % LEVELS == 0 else tl.where(row_exists, weighted, 0.0)

    out = tl.sum(tl.reshape(total, (SAMPLES, LEVELS, SUBSPACES * WIDTH)), 1)
    out_row = first + tl.arange(0, SAMPLES)[:, None]
    tl.store(fused + out_row * (K * F) + col, out, (out_row < samples) & col_exists)


@triton.jit(do_not_specialize=["samples"])
def wide_forward_kernel(
    features: tl.tensor,
    weight: tl.tensor,
    centers: tl.tensor,
    fused: tl.tensor,
    projected: tl.tensor,
    sw: tl.tensor,
    samples: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    W_ROW: tl.constexpr,
    W_COL: tl.constexpr,
    PRECISION: tl.constexpr,
    SAMPLES: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Equations 1-3 for subspaces wider than a tile; `sw` is scratch [samples, n, k].

    The projection is gone before its weight is known. But Σ sw·(F W) = (Σ sw·F) W, so one more
    product, of the weighted features, gives the result.
    """
    program = tl.program_id(0).to(tl.int64)
    subspace = program % K
    sample = program // K * SAMPLES + tl.arange(0, SAMPLES)[:, None]
    exists = sample < samples
    t = tl.arange(0, WIDTH)[None, :]

    for level in range(N):
        row = sample * N + level
        distance = tl.zeros((SAMPLES, 1), tl.float32)
        for start in range(0, F, WIDTH):
            col, col_exists = subspace * F + start + t, start + t < F
            a, b = features + row * D, weight + col * W_COL
            p = multiply_tile(a, exists, 1, b, col_exists, W_ROW, D, PRECISION, DEPTH)
            if projected is not None:
                tl.store(projected + row * (K * F) + col, p, exists & col_exists)
            offset = p - tl.load(centers + col, col_exists, other=0.0).to(tl.float32)
            distance += _sum_subspaces(tl.where(col_exists, offset * offset, 0.0), 1)
        tl.store(sw + row * K + subspace, tl.exp(distance * (-1 / D)), exists)
    tl.debug_barrier()  # other threads of this program read those weights

    for start in range(0, F, WIDTH):
        col, col_exists = subspace * F + start + t, start + t < F
        out = tl.zeros((SAMPLES, WIDTH), tl.float32)
        for done in range(0, D, DEPTH):
            i = done + tl.arange(0, DEPTH).to(tl.int64)
            mixed = tl.zeros((SAMPLES, DEPTH), tl.float32)
            for level in range(N):
                row = sample * N + level
                x = tl.load(features + row * D + i[None, :], exists & (i < D)[None, :], other=0.0)
                mixed += tl.load(sw + row * K + subspace, exists, other=0.0) * x.to(tl.float32)
            w = tl.load(
                weight + i[:, None] * W_ROW + col * W_COL, (i < D)[:, None] & col_exists, other=0.0
            )
            out = tl.dot(mixed.to(w.dtype), w, out, input_precision=PRECISION)
        tl.store(fused + sample * (K * F) + col, out, exists & col_exists)


@triton.jit(do_not_specialize=["rows", "parts"])
def backward_kernel(
    projected: tl.tensor,
    centers: tl.tensor,
    grad: tl.tensor,
    grad_projected: tl.tensor,
    grad_centers: tl.tensor,
    rows: tl.tensor,
    parts: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    K: tl.constexpr,
    F: tl.constexpr,
    ROWS: tl.constexpr,
    SUBSPACES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """dP, and dM as partial sums [parts, k*f]. A wide subspace takes several programs."""
    program = tl.program_id(0).to(tl.int64)
    pieces: tl.constexpr = (F + WIDTH - 1) // WIDTH
    tiles: tl.constexpr = (K + SUBSPACES - 1) // SUBSPACES
    piece, part = program % pieces * WIDTH, program // pieces // tiles
    first_col, col_exists = _columns(program // pieces % tiles, K, F, SUBSPACES, WIDTH)
    t = tl.arange(0, SUBSPACES * WIDTH)[None, :] % WIDTH
    col, mine = first_col + piece, col_exists & (piece + t < F)
    center = tl.load(centers + col, mine, other=0.0).to(tl.float32)

    grad_center = tl.zeros((ROWS, SUBSPACES * WIDTH), tl.float32)
    for first in range(part * ROWS, rows, parts * ROWS):
        row = first + tl.arange(0, ROWS).to(tl.int64)[:, None]
        p_row, g_row, exists = projected + row * (K * F), grad + row // N * (K * F), row < rows
        p = tl.load(p_row + col, exists & mine, other=0.0).to(tl.float32)
        g = tl.load(g_row + col, exists & mine, other=0.0).to(tl.float32)
        offset = p - center
        squares, products = offset * offset, g * p
        for step in range(1, pieces):
            other = (piece + step * WIDTH) % (pieces * WIDTH)
            at, inside = first_col + other, other + t < F
            p = tl.load(p_row + at, exists & inside, other=0.0).to(tl.float32)
            away = p - tl.load(centers + at, inside, other=0.0).to(tl.float32)
            squares += away * away
            products += p * tl.load(g_row + at, exists & inside, other=0.0).to(tl.float32)
        sw = tl.exp(_sum_subspaces(squares, SUBSPACES) * (-1 / D))
        a = sw * _sum_subspaces(products, SUBSPACES) * (2 / D)
        pulled = _scale_subspaces(offset, a)
        grad_center += tl.where(exists, pulled, 0.0)
        if grad_projected is not None:
            out = _scale_subspaces(g, sw) - pulled
            tl.store(grad_projected + row * (K * F) + col, out, exists & mine)
    if grad_centers is not None:
        tl.store(grad_centers + part * (K * F) + col, tl.sum(grad_center, 0)[None, :], mine)


def candidates(problem: Problem) -> list[int]:
    small = problem.samples * problem.n <= SMALL_BATCH_ROWS
    return [index for index, tile in enumerate(TILES) if tile.small_batch == small]


@functools.cache
def forward_tiling(tile: Tile, dtype: torch.dtype, n: int, d: int, k: int, f: int) -> Tiling:
    """The tile, reshaped to hold whole subspaces within the registers."""
    width = power_of_two(f)
    aligned = d % 16 == 0 and (f == width or f % 16 == 0)
    rows, depth, warps = tile.rows, tile.depth, tile.warps
    subspaces = max(min(tile.cols // width, power_of_two(k)), cdiv(16, width))
    cols = subspaces * width
    levels = min(power_of_two(n), 16)
    if not tile.small_batch:
        levels = math.gcd(n, 8 if tile.stacks_levels else 1)
    # Sums that a thread can hold: half if levels take turns, since their total is kept too;
    # less again if loads cannot be 16 bytes wide, since each value then needs an address.
    budget = 64 // (1 if levels >= n else 2) // (1 if aligned else dtype.itemsize)
    if rows * cols > budget * 32 * warps:
        warps, rows = 8, max(16, min(rows, budget * 256 // cols))
    if cols == WIDEST or not aligned:
        depth = 32
    if dtype is torch.float32:
        depth = 16 if rows * cols >= 8192 else depth // 2
    return {
        "SAMPLES": rows // levels,
        "LEVELS": levels,
        "SUBSPACES": subspaces,
        "WIDTH": width,
        "DEPTH": depth,
        "num_warps": warps,
        "num_stages": tile.stages,
    }


def wide_tiling(tile: Tile, dtype: torch.dtype) -> Tiling:
    names = "SAMPLES", "WIDTH", "DEPTH", "num_warps", "num_stages"
    table = WIDE_FLOAT32 if dtype is torch.float32 else WIDE
    return dict(zip(names, table[tile.rows > 16], strict=True))


@functools.cache
def backward_tiling(k: int, f: int) -> Tiling:
    """This kernel is bound by memory, and one tiling serves."""
    width = min(power_of_two(f), 1024)
    subspaces = max(1, min(128 // width, power_of_two(k)))
    return {"ROWS": 1024 // (subspaces * width), "SUBSPACES": subspaces, "WIDTH": width}


def _cast(inputs: Inputs, saved: Saved) -> None:
    feature_count = 0 if saved.cast_features is None else saved.cast_features.numel()
    weight_count = 0 if saved.cast_weight is None else saved.cast_weight.numel()
    if feature_count or weight_count:
        launch(
            cast_kernel,
            inputs.features,
            cdiv(feature_count, CAST_VALUES) + cdiv(weight_count, CAST_VALUES),
            features=inputs.features,
            weight=inputs.weight,
            cast_features=saved.cast_features,
            cast_weight=saved.cast_weight,
            feature_count=feature_count,
            weight_count=weight_count,
            VALUES=CAST_VALUES,
        )


def forward(inputs: Inputs, saved: Saved, fused: Tensor, *, tiling: int) -> None:
    _cast(inputs, saved)
    features, weight = saved.operands(inputs)
    (n, d), (k, f), dtype = features.shape[-2:], inputs.centers.shape, fused.dtype
    samples, kernel, scratch = features.numel() // (n * d), forward_kernel, {}
    if f <= WIDEST:
        sizes = forward_tiling(TILES[tiling], dtype, n, d, k, f)
    else:
        kernel, sizes = wide_forward_kernel, wide_tiling(TILES[tiling], dtype)
        scratch["sw"] = features.new_empty((samples, n, k), dtype=torch.float32)
    launch(
        kernel,
        features,
        cdiv(samples, sizes["SAMPLES"]) * cdiv(k, sizes.get("SUBSPACES", 1)),
        features=features,
        weight=weight,
        centers=inputs.centers,
        fused=fused,
        projected=saved.projected,
        samples=samples,
        N=n,
        D=d,
        K=k,
        F=f,
        W_ROW=weight.stride(0),
        W_COL=weight.stride(1),
        PRECISION=precision(dtype),
        **scratch,
        **sizes,
    )


def backward(
    inputs: Inputs, saved: Saved, grad: Tensor, gradients: Gradients, *, tiling: int
) -> None:
    features, weight = saved.operands(inputs)
    (n, d), (k, f) = features.shape[-2:], inputs.centers.shape
    rows, sizes = features.numel() // d, backward_tiling(k, f)
    parts, center_parts = min(cdiv(rows, 8), CENTER_PARTS), None
    if gradients.centers is not None:
        center_parts = features.new_empty((parts, k, f), dtype=torch.float32)
    only_centers = gradients.features is None and gradients.weight is None
    grad_projected = None if only_centers else grad.new_empty((rows, k * f))
    launch(
        backward_kernel,
        features,
        parts * cdiv(k, sizes["SUBSPACES"]) * cdiv(f, sizes["WIDTH"]),
        projected=saved.projected,
        centers=inputs.centers,
        grad=grad,
        grad_projected=grad_projected,
        grad_centers=center_parts,
        rows=rows,
        parts=parts,
        N=n,
        D=d,
        K=k,
        F=f,
        **sizes,
    )
    if gradients.centers is not None and center_parts is not None:
        sum_into(gradients.centers, center_parts)
    three_passes = TILES[tiling].three_passes
    if gradients.features is not None and grad_projected is not None:
        multiply(gradients.features.view(rows, d), grad_projected, weight.T, three_passes)
    if gradients.weight is not None and grad_projected is not None:
        multiply(gradients.weight, features.view(rows, d).T, grad_projected, three_passes)
