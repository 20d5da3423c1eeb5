"""A Triton matrix product, for what PyTorch's cannot do in one launch or on tensor cores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .tuning import Tiling, cdiv, launch, precision

TYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}
PROGRAMS = 256  # about two for each multiprocessor of a large GPU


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
    base_row: tl.tensor,
    base_col: tl.tensor,
    add: tl.tensor,
    DTYPE: tl.constexpr,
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
    i = tl.arange(0, DEPTH)
    a += row * a_row + (part * part_depth + i)[None, :] * a_col
    b += (part * part_depth + i)[:, None] * b_row + col * b_col
    length = tl.minimum(part_depth, depth - part * part_depth).to(tl.int32)

    sums = tl.zeros((ROWS, COLS), tl.float32)
    for done in range(0, length, DEPTH):
        inside = i < length - done
        left = tl.load(a, (row < rows) & inside[None, :], other=0.0).to(DTYPE)
        right = tl.load(b, inside[:, None] & (col < cols), other=0.0).to(DTYPE)
        sums = tl.dot(left, right, sums, input_precision=PRECISION)
        a += tl.cast(a_col, tl.int64) * DEPTH
        b += tl.cast(b_row, tl.int64) * DEPTH

    valid = (row < rows) & (col < cols)
    if scale is not None:
        sums *= tl.load(scale + row, row < rows, other=0.0)
    if radial is not None:
        along = tl.load(base + row * base_row + col * base_col, valid, other=0.0)
        sums -= tl.load(radial + row, row < rows, other=0.0) * along.to(tl.float32)
    out += (part * rows + row) * cols + col
    if add:
        sums += tl.load(out, valid, other=0.0).to(tl.float32)
    tl.store(out, sums, valid)


def candidates(dtype: torch.dtype, *_: object) -> list[Tiling]:
    if dtype is torch.float32:
        sizes = [(64, 64, 32, 4, 3), (128, 64, 16, 8, 3)]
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
    Rows are multiplied by `scale` [rows]; then `radial`, (r [rows], base [rows, cols]), subtracts
    r times base.
    """
    (rows, depth), cols = a.shape, b.shape[1]
    parts = len(out) if out.ndim == 3 else 1
    factor, base = radial or (None, None)
    mode = precision(a.dtype)
    strides = *a.stride(), *b.stride(), *((0, 0) if base is None else base.stride())
    sizes = rows, cols, depth, cdiv(depth, parts * 64) * 64
    launch(
        product_kernel,
        a,
        (a.dtype, b.dtype, mode, a.stride(0) == 1, b.stride(0) == 1, cols, out.numel() > 1 << 20),
        candidates,
        lambda tiling: parts * cdiv(rows, tiling["ROWS"]) * cdiv(cols, tiling["COLS"]),
        (a, b, out, scale, factor, base, *sizes, *strides, int(add), TYPES[a.dtype], mode),
        repeatable=not add,
    )
