"""Tilings and launches for the losses' Triton kernels, in triton_scores.py and triton_finish.py."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kept_scores import KeptScores
from ..layout import blocks, cdiv, empty_dense
from ..loss_steps import SUMMARY_FIELDS, Inputs, Needs, Options, Problem
from ..triton_features import ROWS, feature_gradients, row_tiling
from ..triton_finish import finish
from ..triton_launch import PROGRAMS, Tiling, launch, precision
from ..triton_product import multiply, product_tiling
from ..triton_scores import (
    BLOCK_CLASSES,
    prepare_kernel,
    score_gradient_kernel,
    score_kernel,
    unit_kernel,
    weight_gradient_kernel,
)

__all__ = ["candidates", "finish", "gradients", "score"]

# Values of the scores' gradient at a time. Each chunk costs three launches, so with very many
# classes they grow by up to half, to stay within MANY_CHUNKS.
CHUNK_VALUES, MANY_CHUNKS = 43 << 20, 40
# (samples, classes, depth, warps, stages)
HALF_TILES = [(128, 64, 32, 8, 4), (64, 64, 64, 8, 3)]
# Registers also hold the parts of three TF32 passes or, in unaligned rows, each value's address.
SMALL_TILE = (64, 32, 16, 8, 3)
KEPT_TILE = {"SAMPLES": 32, "CLASSES": 128, "DEPTH": 0, "num_warps": 4}


def candidates(problem: Problem) -> list[int]:
    """In full float32, they differ in who finds the features' gradient: our kernel, or cuBLAS."""
    if problem.dtype is torch.float32:
        return [0, 1] if precision(problem.dtype) == "tf32x3" else [0]
    return [0] if problem.d % 16 else [0, 1]


def score_tiling(options: Options, d: int, tiling: int) -> Tiling:
    tile = SMALL_TILE if options.dtype is torch.float32 or d % 16 else HALF_TILES[tiling]
    names = "SAMPLES", "CLASSES", "DEPTH", "num_warps", "num_stages"
    sizes = dict(zip(names, tile, strict=True))
    return sizes | {"CLASSES": 32} if options.smoothing else sizes  # which needs more registers


class Kept(NamedTuple):
    units: Tensor  # [levels * B, d]: the features at length 1, in the products' dtype
    dw: Tensor | None
    weights: Tensor  # in half precision a copy at length 1, in float32 the class weights themselves
    inverse_norms: Tensor
    scores: KeptScores


def _shared_arguments(inputs: Inputs, options: Options, kept: Kept) -> dict[str, Any]:
    scores, (classes, d) = kept.scores, inputs.class_weight.shape
    # Memory that is absent is never used, but its pointer needs the right type.
    absent = kept.units.view(scores.spare.dtype)
    return {
        "units": kept.units,
        "dw": kept.dw,
        "weights": kept.weights,
        "inverse_norms": kept.inverse_norms,
        "labels": inputs.labels,
        "terms": inputs.terms,
        "loss_weight": inputs.loss_weight if options.smoothing else None,
        "free": absent if scores.free is None else scores.free,
        "spare": scores.spare if len(scores.spare) else absent,
        "samples": len(inputs.labels),
        "levels": inputs.levels,
        "classes": classes,
        "free_blocks": scores.free_blocks,
        "kept_blocks": scores.blocks,
        "free_step": scores.free_step,
        "shared_scale": float(options.scale),
        "d": d,
        "SMOOTHS": options.smoothing > 0,
        "PRECISION": precision(options.dtype),
    }


def score(inputs: Inputs, options: Options, needs: Needs, *, tiling: int) -> tuple[Tensor, Kept]:
    features, center, class_weight = inputs.features, inputs.center, inputs.class_weight
    samples, (classes, d), dtype = len(features), class_weight.shape, options.dtype
    rows, half = samples * inputs.levels, dtype is not torch.float32
    stored = torch.int16 if half else dtype
    kept = Kept(
        features.new_empty((rows, d), dtype=dtype),
        None if center is None else features.new_empty(rows, dtype=torch.float32),
        empty_dense(class_weight, dtype) if half else class_weight.to(dtype),
        features.new_empty(classes, dtype=torch.float32),
        KeptScores(inputs, needs, BLOCK_CLASSES, stored, options.score_budget),
    )
    launch(
        prepare_kernel,
        features,
        cdiv(rows, ROWS) + cdiv(classes, ROWS),
        features=features,
        center=center,
        class_weight=class_weight,
        units=kept.units,
        dw=kept.dw,
        unit_weights=kept.weights if half else None,
        inverse_norms=kept.inverse_norms,
        samples=samples,
        levels=inputs.levels,
        classes=classes,
        d=d,
        OWN_CENTERS=center is not None and center.ndim == 2,
        **row_tiling(d),
    )
    sizes = score_tiling(options, d, tiling)
    sample_tiles, class_tiles = cdiv(samples, sizes["SAMPLES"]), cdiv(classes, sizes["CLASSES"])
    part_tiles = cdiv(class_tiles, cdiv(2 * PROGRAMS, sample_tiles))
    parts = cdiv(class_tiles, part_tiles)
    summaries = kept.inverse_norms.new_empty((parts, samples, inputs.rows_each, SUMMARY_FIELDS))
    launch(
        score_kernel,
        features,
        parts * sample_tiles,
        summaries=summaries,
        part_tiles=part_tiles,
        **_shared_arguments(inputs, options, kept),
        **sizes,
    )
    return summaries, kept


def _float16_unit(inputs: Inputs, options: Options, slopes: Tensor, upstream: Tensor) -> Tensor:
    unit, weight = slopes.new_empty(()), inputs.loss_weight
    launch(
        unit_kernel,
        slopes,
        1,
        slopes=slopes,
        upstream=upstream,
        terms=inputs.terms,
        heaviest=weight.abs().amax() if weight is not None and options.smoothing else None,
        unit=unit,
        samples=len(slopes),
        rows_each=inputs.rows_each,
        upstream_step=upstream.ndim,
        shared_scale=float(options.scale),
        ROWS=1024,
    )
    return unit


def gradients(
    inputs: Inputs,
    options: Options,
    needs: Needs,
    kept: Kept,
    slopes: Tensor,
    upstream: Tensor,
    *,
    tiling: int,
) -> tuple[Tensor | None, ...]:
    """A chunk of classes at a time: the scores' gradient, then its product with each operand."""
    (rows, d), classes, dtype = kept.units.shape, len(inputs.class_weight), options.dtype
    unit = _float16_unit(inputs, options, slopes, upstream) if dtype is torch.float16 else None
    values = rows * classes
    chunks = max(min(cdiv(values, CHUNK_VALUES), MANY_CHUNKS), cdiv(2 * values, 3 * CHUNK_VALUES))
    step = cdiv(classes, chunks * BLOCK_CLASSES) * BLOCK_CLASSES
    all_kept = kept.scores.blocks * BLOCK_CLASSES >= classes
    sizes = KEPT_TILE if all_kept else score_tiling(options, d, tiling)
    product_sizes = product_tiling(dtype, d % 16 == 0)
    sample_tiles = cdiv(len(inputs.labels), sizes["SAMPLES"])
    grad_products, radial = (
        kept.units.new_empty((rows, step)),
        slopes.new_empty((sample_tiles, step)),
    )
    grad_dw = (
        None
        if kept.dw is None
        else slopes.new_empty((cdiv(min(step, classes), sizes["CLASSES"]), rows))
    )
    grad_units = slopes.new_empty((rows, d)) if needs.rows else None
    arguments = _shared_arguments(inputs, options, kept) | sizes

    for chunk in blocks(classes, step):
        count = chunk.stop - chunk.start
        class_tiles = cdiv(count, sizes["CLASSES"])
        launch(
            score_gradient_kernel,
            slopes,
            sample_tiles * class_tiles,
            slopes=slopes,
            upstream=upstream,
            upstream_step=upstream.ndim,
            unit=unit,
            grad_products=grad_products.view(kept.scores.spare.dtype),
            radial=radial,
            grad_dw=grad_dw,
            first_class=chunk.start,
            step=step,
            ALL_KEPT=all_kept,
            **arguments,
        )
        if grad_units is not None:
            grad, weights = grad_products[:, :count], kept.weights[chunk]
            multiply(grad_units, grad, weights, three_passes=tiling == 0, add=chunk.start > 0)
        if kept.scores.gradient is not None:
            launch(
                weight_gradient_kernel,
                slopes,
                cdiv(count, product_sizes["ROWS"]) * cdiv(d, product_sizes["COLS"]),
                grad_products=grad_products,
                units=kept.units,
                radial=radial,
                weights=kept.weights[chunk],
                inverse_norms=kept.inverse_norms[chunk],
                unit=unit,
                out=kept.scores.gradient[chunk],
                rows=rows,
                classes=count,
                sample_tiles=sample_tiles,
                step=step,
                d=d,
                PRECISION=precision(dtype),
                **product_sizes,
            )

    center = inputs.center
    grad_features = empty_dense(inputs.features) if needs.needs_features else None
    grad_center = empty_dense(center) if needs.needs_center and center is not None else None
    if needs.rows:
        feature_gradients(
            features=inputs.features,
            center=center,
            levels=inputs.levels,
            grad_units=grad_units,
            grad_dw=grad_dw,
            unit=unit,
            grad_features=grad_features,
            grad_center=grad_center,
        )
    return grad_features, grad_center, kept.scores.gradient
