"""Triton kernels for class_scores. Offsets beyond a tile are 64-bit.

The width d is no constant, or the inner loop would be unrolled until registers spill.
"""

import triton
import triton.language as tl

from ..triton_product import multiply_tile

LOWEST = tl.constexpr(-3.0e38)  # a finite start for a running maximum, so that no inf - inf arises


@triton.jit
def _cosines(
    rows: tl.tensor,
    row: tl.tensor,
    row_exists: tl.tensor,
    class_weight: tl.tensor,
    factor: tl.tensor,
    label: tl.tensor,
    label_exists: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Scores of rows [R, 1] for classes [1, C], whose inverse norms are `factor`."""
    a, b = rows + row * d, class_weight + label * d
    return multiply_tile(a, row_exists, 1, b, label_exists, 1, d, PRECISION, DEPTH) * factor


@triton.jit(do_not_specialize=["count", "classes", "part_classes"])
def forward_kernel(
    rows: tl.tensor,
    class_weight: tl.tensor,
    inverse_norms: tl.tensor,
    labels: tl.tensor,
    partials: tl.tensor,
    count: tl.tensor,
    classes: tl.tensor,
    part_classes: tl.tensor,
    scale: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """For a part of the classes: each row's peak, sum of exp(score - peak), and target's score."""
    # Programs that share classes are neighbours, so that the weights come from memory once.
    program = tl.program_id(0).to(tl.int64)
    part = program // tl.cdiv(count, ROWS)
    row = program % tl.cdiv(count, ROWS) * ROWS + tl.arange(0, ROWS)
    exists = row < count
    begin = part * part_classes
    length = tl.minimum(part_classes, classes - begin).to(tl.int32)
    own = tl.load(labels + row, exists, other=-1) - begin
    own = tl.where((own >= 0) & (own < length), own, -1).to(tl.int32)
    class_weight += begin * d
    inverse_norms += begin
    i = tl.arange(0, CLASSES)[None, :]

    peak = tl.full((ROWS,), LOWEST, tl.float32)
    total, target = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for done in range(0, length, CLASSES):
        known = i < length - done
        factor = tl.load(inverse_norms + i, known, other=0.0)
        cosine = _cosines(
            rows, row[:, None], exists[:, None], class_weight, factor, i, known, d, PRECISION, DEPTH
        )
        is_target = (own - done)[:, None] == i
        target += tl.sum(tl.where(is_target, cosine, 0.0), 1)
        scores = tl.where(known & ~is_target, cosine * scale, -float("inf"))
        top = tl.maximum(peak, tl.max(scores, 1))
        total = total * tl.exp(peak - top) + tl.sum(tl.exp(scores - top[:, None]), 1)
        peak = top
        class_weight += CLASSES * d
        inverse_norms += CLASSES
    out = partials + (part * count + row) * 3
    tl.store(out, peak, exists)
    tl.store(out + 1, total, exists)
    tl.store(out + 2, target, exists)


@triton.jit(do_not_specialize=["count", "classes", "parts", "ignore_index"])
def merge_kernel(
    partials: tl.tensor,
    labels: tl.tensor,
    lse: tl.tensor,
    target: tl.tensor,
    count: tl.tensor,
    classes: tl.tensor,
    parts: tl.tensor,
    ignore_index: tl.tensor,
    PARTS: tl.constexpr,
) -> None:
    """Joins one row's partial results. A label that names no class gets a NaN score."""
    row = tl.program_id(0).to(tl.int64)
    part = tl.arange(0, PARTS).to(tl.int64)
    at, exists = partials + (part * count + row) * 3, part < parts
    peaks = tl.load(at, exists, other=LOWEST)
    peak = tl.max(peaks)
    total = tl.sum(tl.load(at + 1, exists, other=0.0) * tl.exp(peaks - peak))
    tl.store(lse + row, peak + tl.log(total))
    label = tl.load(labels + row)
    known = ((label >= 0) & (label < classes)) | (label == ignore_index)
    tl.store(
        target + row, tl.where(known, tl.sum(tl.load(at + 2, exists, other=0.0)), float("nan"))
    )


@triton.jit(do_not_specialize=["count", "first_class"])
def backward_kernel(
    rows: tl.tensor,
    class_weight: tl.tensor,
    inverse_norms: tl.tensor,
    labels: tl.tensor,
    lse: tl.tensor,
    grad_target: tl.tensor,
    grad_lse: tl.tensor,
    grad_products: tl.tensor,
    radial: tl.tensor,
    count: tl.tensor,
    first_class: tl.tensor,
    classes: tl.tensor,
    step: tl.tensor,
    scale: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """For a chunk of classes: the gradient [count, step] of the rows' products with their weights.

    Normalising a weight w takes r·w from its gradient; `radial` [row tiles, step] sums to r.
    """
    program = tl.program_id(0).to(tl.int64)
    row_tile = program % tl.cdiv(count, ROWS)
    row = (row_tile * ROWS + tl.arange(0, ROWS))[:, None]
    label = (program // tl.cdiv(count, ROWS) * CLASSES + tl.arange(0, CLASSES))[None, :]
    exists, known = row < count, label < classes
    factor = tl.load(inverse_norms + label, known, other=0.0)
    cosine = _cosines(rows, row, exists, class_weight, factor, label, known, d, PRECISION, DEPTH)

    probability = tl.exp(cosine * scale - tl.load(lse + row, exists, other=0.0))
    grad = tl.where(
        tl.load(labels + row, exists, other=-1) - first_class == label,
        tl.load(grad_target + row, exists, other=0.0),
        tl.load(grad_lse + row, exists, other=0.0) * scale * probability,
    )
    tl.store(grad_products + row * step + label, grad * factor, exists & known)
    along = tl.sum(grad * cosine, 0)[None, :] * factor * factor
    tl.store(radial + row_tile * step + label, along, known)
