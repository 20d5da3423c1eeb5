"""top_classes in Triton: each program keeps its rows' best scores for a run of the classes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import blocks, cdiv, power_of_two
from ..triton_features import ROWS, load_part, measure, row_tiling
from ..triton_launch import PROGRAMS, Tiling, launch, precision
from ..triton_product import multiply_tile
from . import torch as plain
from .op import Inputs, Problem

MAX_K = 32  # a longer shortlist does not fit in registers, and the `torch` back end serves
BLOCK_VALUES = 1 << 26  # of the class weights at a time, which bounds their cast copy


def candidates(problem: Problem) -> list[int]:
    return [0]


def rank_tiling(dtype: torch.dtype, d: int, samples: int) -> Tiling:
    depth = 16 if dtype is torch.float32 or d % 16 else 64
    rows, warps = (16, 4) if samples <= 16 else (64, 4 if depth == 64 else 8)
    return {"ROWS": rows, "CLASSES": 64, "DEPTH": depth, "num_warps": warps, "num_stages": 3}


@triton.jit(do_not_specialize=["samples", "levels"])
def ranked_rows_kernel(
    features: tl.tensor,
    center: tl.tensor,
    factors: tl.tensor,
    rows: tl.tensor,
    samples: tl.tensor,
    levels: tl.tensor,
    d: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """factors [samples, levels] = dw / |F| and, unless `rows` is None, rows = Σ factors·F."""
    sample = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    exists = sample < samples
    for level in range(levels):
        at = features + (sample * levels + level) * d
        if center is not None:
            inverse, _, dw = measure(at, center + sample * 0, exists, d, WIDTH)
        else:
            inverse, _, dw = measure(at, None, exists, d, WIDTH)
        tl.store(factors + sample * levels + level, dw * inverse, exists)
    if rows is not None:
        tl.debug_barrier()  # other threads of this program read those factors
        for done in range(0, d, WIDTH):
            col = done + tl.arange(0, WIDTH)[None, :]
            total = tl.zeros((ROWS, WIDTH), tl.float32)
            for level in range(levels):
                row = sample * levels + level
                factor = tl.load(factors + row, exists, other=0.0)
                total += factor * load_part(features + row * d, exists, col, d)
            tl.store(rows + sample * d + col, total, exists & (col < d))


@triton.jit(do_not_specialize=["samples", "classes", "first_class", "part_classes", "parts"])
def rank_kernel(
    rows: tl.tensor,
    class_weight: tl.tensor,
    inverse_norms: tl.tensor,
    scores: tl.tensor,
    labels: tl.tensor,
    samples: tl.tensor,
    classes: tl.tensor,
    first_class: tl.tensor,
    part_classes: tl.tensor,
    parts: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """scores and labels [samples, parts, K], in no order. Slots that are left over score −∞."""
    program = tl.program_id(0).to(tl.int64)
    part = program // tl.cdiv(samples, ROWS)
    row = program % tl.cdiv(samples, ROWS) * ROWS + tl.arange(0, ROWS)[:, None]
    begin = part * part_classes
    length = tl.minimum(part_classes, classes - begin).to(tl.int32)
    i, slot = tl.arange(0, CLASSES)[None, :], tl.arange(0, K)[None, :]
    best = tl.full((ROWS, K), -float("inf"), tl.float32)
    named = tl.zeros((ROWS, K), tl.int32)
    for done in range(0, length, CLASSES):
        known, label = i < length - done, begin + done + i
        a, b = rows + row * d, class_weight + label * d
        found = multiply_tile(a, row < samples, 1, b, known, 1, d, PRECISION, DEPTH)
        found *= tl.load(inverse_norms + label, known, other=0.0)
        # NaN comes first, as in torch.topk: it is ranked as ∞.
        found = tl.where(tl.abs(found) < float("inf"), found, float("inf"))
        found = tl.where(known & (row < samples), found, -float("inf"))
        # Each round, a row's best new score replaces its worst kept one. Later tiles need few.
        rounds = tl.max(tl.sum((found > tl.min(best, 1)[:, None]).to(tl.int32), 1))
        for _ in range(tl.minimum(rounds, K)):
            top, worst = tl.max(found, 1)[:, None], tl.min(best, 1)[:, None]
            place = tl.min(tl.where(found == top, i, CLASSES), 1)[:, None]
            replaced = (slot == tl.min(tl.where(best == worst, slot, K), 1)[:, None]) & (
                top > worst
            )
            best, named = tl.where(replaced, top, best), tl.where(replaced, done + place, named)
            found = tl.where(i == place, -float("inf"), found)
    at = (row * parts + part) * K + slot
    tl.store(scores + at, tl.where(best == float("inf"), float("nan"), best), row < samples)
    tl.store(labels + at, first_class + begin + named, row < samples)


def _measure(features: Tensor, center: Tensor | None, rows: Tensor | None) -> Tensor:
    samples, d = features.shape[0], features.shape[-1]
    factors = features.new_empty(features.shape[:-1], dtype=torch.float32)
    launch(
        ranked_rows_kernel,
        features,
        cdiv(samples, ROWS),
        features=features,
        center=center,
        factors=factors,
        rows=rows,
        samples=samples,
        levels=factors.numel() // samples,
        d=d,
        **row_tiling(d),
    )
    return factors


def forward(
    inputs: Inputs, dtype: torch.dtype, scores: Tensor, classes: Tensor, *, tiling: int
) -> None:
    (samples, k), d = scores.shape, inputs.features.shape[-1]
    if k > MAX_K:
        plain.forward(inputs, dtype, scores, classes)
        return
    rows = scores.new_empty((samples, d), dtype=dtype)
    _measure(inputs.features, inputs.center, rows)
    slots = max(2, power_of_two(k))
    sizes = rank_tiling(dtype, d, samples)
    row_tiles = cdiv(samples, sizes["ROWS"])

    def shortlist(block: slice) -> tuple[Tensor, Tensor]:
        weight = inputs.class_weight[block]
        tiles = cdiv(len(weight), sizes["CLASSES"])
        part_classes = cdiv(tiles, cdiv(PROGRAMS, row_tiles)) * sizes["CLASSES"]
        parts = cdiv(len(weight), part_classes)
        found, labels = (x.new_empty((samples, parts * slots)) for x in (scores, classes))
        launch(
            rank_kernel,
            rows,
            parts * row_tiles,
            rows=rows,
            class_weight=weight.to(dtype),
            inverse_norms=_measure(weight, None, None),
            scores=found,
            labels=labels,
            samples=samples,
            classes=len(weight),
            first_class=block.start,
            part_classes=part_classes,
            parts=parts,
            d=d,
            PRECISION=precision(dtype),
            K=slots,
            **sizes,
        )
        return found, labels

    step = max(k, BLOCK_VALUES // d)
    plain.keep_best(map(shortlist, blocks(len(inputs.class_weight), step)), scores, classes)
