"""Matrix products in Triton: the loop that every kernel shares, and plain products."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .layout import cdiv
from .library_product import multiply_widening, sum_into
from .triton_launch import PROGRAMS, Tiling, launch, precision


@triton.jit
def multiply_tile(
    rows: tl.tensor,
    row_exists: tl.tensor,
    a_step: tl.tensor,
    cols: tl.tensor,
    col_exists: tl.tensor,
    b_step: tl.tensor,
    depth: tl.tensor,
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """A tile of a @ b, summed in float32. Both have one dtype: a cast here would stall `wgmma`.

    `rows` [R, 1] and `cols` [1, C] point to the starts of a's rows and b's columns.
    """
    i = tl.arange(0, DEPTH)
    a = rows + i[None, :].to(tl.int64) * a_step
    b = cols + i[:, None].to(tl.int64) * b_step
    sums = tl.zeros((rows.shape[0], cols.shape[1]), tl.float32)
    for done in range(0, depth, DEPTH):
        inside = i < depth - done
        left = tl.load(a, row_exists & inside[None, :], other=0.0)
        right = tl.load(b, inside[:, None] & col_exists, other=0.0)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
        a += tl.cast(a_step, tl.int64) * DEPTH
        b += tl.cast(b_step, tl.int64) * DEPTH
    return sums


@triton.jit(do_not_specialize=["add"])
def product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    depth: tl.tensor,
    part_depth: tl.tensor,
    a_row: tl.tensor,
    a_col: tl.tensor,
    b_row: tl.tensor,
    b_col: tl.tensor,
    add: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """out [parts, rows, cols] = or += a @ b, each part over its own run of the depth."""
    program = tl.program_id(0).to(tl.int64)
    row_tiles, col_tiles = tl.cdiv(rows, ROWS), tl.cdiv(cols, COLS)
    part = program // col_tiles // row_tiles
    row = (program // col_tiles % row_tiles * ROWS + tl.arange(0, ROWS))[:, None]
    col = (program % col_tiles * COLS + tl.arange(0, COLS))[None, :]
    a += row * a_row + part * part_depth * a_col
    b += col * b_col + part * part_depth * b_row
    length = tl.minimum(part_depth, depth - part * part_depth).to(tl.int32)
    sums = multiply_tile(a, row < rows, a_col, b, col < cols, b_row, length, PRECISION, DEPTH)
    valid = (row < rows) & (col < cols)
    out += (part * rows + row) * cols + col
    if add:
        sums += tl.load(out, valid, other=0.0)
    tl.store(out, sums, valid)


def product_tiling(dtype: torch.dtype, aligned: bool) -> Tiling:
    # Unless rows are aligned, every value is loaded by itself and needs an address in registers.
    if dtype is torch.float32 or not aligned:
        return {"ROWS": 64, "COLS": 64, "DEPTH": 16, "num_warps": 4, "num_stages": 3 + aligned}
    return {"ROWS": 128, "COLS": 128, "DEPTH": 32, "num_warps": 8, "num_stages": 4}


def multiply(out: Tensor, a: Tensor, b: Tensor, three_passes: bool, *, add: bool = False) -> None:
    """out = a @ b or, with `add`, out += a @ b.

    cuBLAS does it, except that in full float32 it uses no tensor cores. With `three_passes` our
    kernel then does, which pays on cards whose TF32 rate is several times their float32 rate.
    """
    if not (three_passes and precision(a.dtype) == "tf32x3" and out.dtype is a.dtype):
        multiply_widening(out, a, b, add=add)
        return
    if not out.is_contiguous():
        out, a, b = out.T, b.T, a.T
    (rows, depth), cols = a.shape, b.shape[1]
    aligned = all(step == 1 or step % 16 == 0 for step in (*a.stride(), *b.stride()))
    tiling = product_tiling(a.dtype, aligned)
    tiles = cdiv(rows, tiling["ROWS"]) * cdiv(cols, tiling["COLS"])
    # The depth is split so that a small result still fills the GPU.
    parts = 1 if add else max(1, min(PROGRAMS // tiles, depth // 256))
    sums = out if parts == 1 else out.new_empty((parts, rows, cols))
    launch(
        product_kernel,
        a,
        parts * tiles,
        a=a,
        b=b,
        out=sums,
        rows=rows,
        cols=cols,
        depth=depth,
        part_depth=cdiv(depth, parts * 64) * 64,
        a_row=a.stride(0),
        a_col=a.stride(1),
        b_row=b.stride(0),
        b_col=b.stride(1),
        add=int(add),
        PRECISION="tf32x3",
        **tiling,
    )
    if parts > 1:
        sum_into(out, sums)
