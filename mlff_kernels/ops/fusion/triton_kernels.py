"""Triton kernels for subspace_fuse.

N, D, K and F are the operator's n, d, k and f; a model fixes them, so they are compile-time
constants. A tile's columns are SUBSPACES subspaces, each padded to WIDTH, a power of two. Its rows
are SAMPLES samples times LEVELS levels. Offsets are 64-bit throughout, which is why run-time sizes
are annotated as tensors: Triton reads `int` as 32 bits.
"""

import triton
import triton.language as tl

from ..triton_product import multiply_tile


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
