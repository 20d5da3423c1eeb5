"""Matrix products in Triton: the loop that every kernel shares, and a kernel of its own."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .tuning import Tiling, cdiv, launch, precision

PROGRAMS = 256  # about two for each multiprocessor of a large GPU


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
    """A tile of a @ b in a's dtype, summed in float32.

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
        sums = tl.dot(left, right.to(left.dtype), sums, input_precision=PRECISION)
        a += tl.cast(a_step, tl.int64) * DEPTH
        b += tl.cast(b_step, tl.int64) * DEPTH
    return sums


@triton.jit(do_not_specialize=["add"])
def product_kernel(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    radial: tl.tensor,
    base: tl.tensor,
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
    if radial is not None:
        along = tl.load(base + row * cols + col, valid, other=0.0).to(tl.float32)
        sums -= tl.load(radial + row, row < rows, other=0.0) * along
    if scale is not None:
        sums *= tl.load(scale)
    out += (part * rows + row) * cols + col
    if add:
        sums += tl.load(out, valid, other=0.0).to(tl.float32)
    tl.store(out, sums, valid)


def candidates(dtype: torch.dtype, aligned: bool, *_: object) -> list[Tiling]:
    if not aligned:  # every value is loaded by itself, and needs an address in registers
        sizes = [(64, 64, 16, 4, 3)]
    elif dtype is torch.float32:
        sizes = [(64, 64, 16, 4, 4), (128, 64, 16, 8, 3)]
    else:
        sizes = [(128, 128, 32, 8, 4), (64, 64, 64, 4, 3)]
    names = "ROWS", "COLS", "DEPTH", "num_warps", "num_stages"
    return [dict(zip(names, size, strict=True)) for size in sizes]


def parts_for(rows: int, cols: int, depth: int) -> int:
    """Into how many parts to split the depth, so that a small result still fills the GPU."""
    return max(1, min(PROGRAMS // (cdiv(rows, 128) * cdiv(cols, 64)), depth // 256))


def product(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    *,
    add: bool = False,
    scale: Tensor | None = None,
    radial: tuple[Tensor, Tensor] | None = None,
) -> None:
    """out = a @ b, multiplied in a's dtype and summed in float32; with `add`, out += a @ b.

    `out` is contiguous: [rows, cols], or [parts, rows, cols] for the sums over parts of the depth.
    `radial` is (r [rows], base [rows, cols]), and r times base is subtracted from the product.
    `scale`, a scalar, then multiplies it.
    """
    (rows, depth), cols = a.shape, b.shape[1]
    parts = len(out) if out.ndim == 3 else 1
    factor, base = radial or (None, None)
    mode = precision(a.dtype)
    strides = *a.stride(), *b.stride()
    aligned = all(step == 1 or step % 16 == 0 for step in strides)
    sizes = rows, cols, depth, cdiv(depth, parts * 64) * 64
    launch(
        product_kernel,
        a,
        (
            a.dtype,
            aligned,
            b.dtype,
            mode,
            a.stride(0) == 1,
            b.stride(0) == 1,
            cols,
            out.numel() > 1 << 20,
        ),
        candidates,
        lambda tiling: parts * cdiv(rows, tiling["ROWS"]) * cdiv(cols, tiling["COLS"]),
        (a, b, out, scale, factor, base, *sizes, *strides, int(add), mode),
        repeatable=not add,
    )
