"""The losses' last step in Triton. It is set out in loss_steps.py."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..loss_options import REDUCTIONS
from ..margins import Outside
from .layout import cdiv
from .loss_steps import Options, Results, Targets
from .triton_launch import launch

LOWEST = tl.constexpr(-3.0e38)  # a finite start for a running maximum, so that no ∞ − ∞ arises
PI, HALF_PI = tl.constexpr(math.pi), tl.constexpr(math.pi / 2)
NO_ANGLE, CLAMPED, LINEAR = map(tl.constexpr, (Outside.NO_ANGLE, Outside.CLAMPED, Outside.LINEAR))
EACH, MEAN = (tl.constexpr(REDUCTIONS.index(name)) for name in ("none", "mean"))
ONE_PROGRAM = 1024  # up to so many samples of one part, a second launch would cost more


@triton.jit
def _sin_cos(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """For small angles. The library's functions keep a table in local memory for huge ones."""
    quarter = tl.floor(x / HALF_PI + 0.5)
    r = x - quarter * HALF_PI
    q = r * r
    sin = r + r * q * (-1 / 6 + q * (1 / 120 + q * (-1 / 5040 + q * (1 / 362880))))
    cos = 1 + q * (-1 / 2 + q * (1 / 24 + q * (-1 / 720 + q * (1 / 40320 - q * (1 / 3628800)))))
    turns = quarter - 4 * tl.floor(quarter / 4)
    odd = (turns == 1) | (turns == 3)
    sin, cos = tl.where(odd, cos, sin), tl.where(odd, -sin, cos)
    return tl.where(turns >= 2, -sin, sin), tl.where(turns >= 2, -cos, cos)


@triton.jit
def _with_margin(
    cosine: tl.tensor, multiplier: tl.tensor, angle: tl.tensor, outside: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """`reference.with_margin` before its shift, and its slopes along these three arguments."""
    sine = tl.sqrt_rn(tl.maximum(1 - cosine * cosine, 0.0))
    # There is no acos. Adding sin(θ − guess) to a guess cubes its error.
    theta = HALF_PI * (1 - cosine)
    for _ in tl.static_range(3):
        guess_sin, guess_cos = _sin_cos(theta)
        theta += sine * guess_cos - cosine * guess_sin
    turn = (multiplier - 1) * theta + angle
    turn_sin, turn_cos = _sin_cos(turn)
    score = cosine * turn_cos - sine * turn_sin
    along_turn = -(cosine * turn_sin + sine * turn_cos)
    through_sine = (cosine * turn_sin - along_turn * (multiplier - 1)) / tl.where(
        sine > 0, sine, 1.0
    )
    along_cosine = turn_cos + tl.where(sine > 0, through_sine, 0.0)

    past_pi = theta + turn > PI
    stopped = (outside == CLAMPED) & (past_pi | (theta + turn < 0))
    linear, plain = (outside == LINEAR) & past_pi, outside == NO_ANGLE
    score = tl.where(stopped, tl.where(past_pi, -1.0, 1.0), score)
    score = tl.where(plain, cosine - angle, tl.where(linear, cosine - turn * turn_sin, score))
    along_cosine = tl.where(plain | linear, 1.0, tl.where(stopped, 0.0, along_cosine))
    along_multiplier = tl.where(plain | linear | stopped, 0.0, along_turn * theta)
    along_turn = tl.where(linear, -turn_sin - turn * turn_cos, tl.where(stopped, 0.0, along_turn))
    return score, along_cosine, along_multiplier, tl.where(plain, -1.0, along_turn)


@triton.jit
def _softplus(z: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """−log p = log(1 + eᶻ), p and 1 − p. There is no log1p, so the log's rounding is undone."""
    small = tl.exp(-tl.abs(z))
    rounded = (1 + small) - 1
    log1p = tl.log(1 + small) * (small / tl.where(rounded == 0, 1.0, rounded))
    value = tl.where(z > 0, z, 0.0) + tl.where(rounded == 0, small, log1p)
    return (
        value,
        tl.where(z > 0, small, 1.0) / (1 + small),
        tl.where(z > 0, 1.0, small) / (1 + small),
    )


@triton.jit
def _merged(
    first: tl.tensor, exists: tl.tensor, parts: tl.tensor, step: tl.tensor, PARTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Some rows' target, log-sum-exp, mean and total, from their summaries `step` apart."""
    peak = tl.full(first.shape, LOWEST, tl.float32)
    target, mass = tl.zeros_like(peak), tl.zeros_like(peak)
    moment, total = tl.zeros_like(peak), tl.zeros_like(peak)
    for done in range(0, parts, PARTS):
        part = done + tl.arange(0, PARTS)[None, :]
        at, there = first[:, None] + part * step, exists[:, None] & (part < parts)
        peaks = tl.load(at + 1, there, other=LOWEST)
        top = tl.maximum(peak, tl.max(peaks, 1))
        shrinks, shrink = tl.exp(peaks - top[:, None]), tl.exp(peak - top)
        target += tl.sum(tl.load(at, there, other=0.0), 1)
        mass = mass * shrink + tl.sum(tl.load(at + 2, there, other=0.0) * shrinks, 1)
        moment = moment * shrink + tl.sum(tl.load(at + 3, there, other=0.0) * shrinks, 1)
        total += tl.sum(tl.load(at + 4, there, other=0.0), 1)
        peak = top
    return target, peak + tl.log(mass), moment / tl.where(mass == 0, 1.0, mass), total


@triton.jit
def _weights(
    labels: tl.tensor,
    loss_weight: tl.tensor,
    exists: tl.tensor,
    classes: tl.tensor,
    ignore_index: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Whether each sample counts, and its class's weight: NaN if its label names no class."""
    label = tl.load(labels, exists, other=0)
    known = (label >= 0) & (label < classes)
    weight = tl.where(known, 1.0, float("nan"))
    if loss_weight is not None:
        weight *= tl.load(loss_weight + label, exists & known, other=1.0)
    return exists & (label != ignore_index), weight


@triton.jit(
    do_not_specialize=[
        *("samples", "program_samples", "levels", "rows_each", "parts", "classes"),
        *("ignore_index", "outside", "reduction"),
    ]
)
def finish_kernel(
    summaries: tl.tensor,
    labels: tl.tensor,
    terms: tl.tensor,
    loss_weight: tl.tensor,
    weight_sum: tl.tensor,
    losses: tl.tensor,
    slopes: tl.tensor,
    term_slopes: tl.tensor,
    samples: tl.tensor,
    program_samples: tl.tensor,
    levels: tl.tensor,
    rows_each: tl.tensor,
    parts: tl.tensor,
    classes: tl.tensor,
    ignore_index: tl.tensor,
    outside: tl.tensor,
    reduction: tl.tensor,
    shared_scale: tl.tensor,
    shared_multiplier: tl.tensor,
    shared_angle: tl.tensor,
    shared_shift: tl.tensor,
    smoothing: tl.tensor,
    SAMPLES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """`losses` gets each sample's loss or, with a reduction, each program's part of it."""
    program = tl.program_id(0).to(tl.int64)
    divisor = tl.full((), 1.0, tl.float32)
    if reduction == MEAN:  # every program finds it, which saves a launch
        sums = tl.zeros((1024,), tl.float32)
        for done in range(0, samples, 1024):
            i = done + tl.arange(0, 1024)
            counts, weights = _weights(labels + i, loss_weight, i < samples, classes, ignore_index)
            sums += tl.where(counts, weights, 0.0)
        divisor = tl.sum(sums)
    all_weight = tl.cast(classes, tl.float32)
    spread = smoothing / all_weight
    if weight_sum is not None:
        all_weight = tl.load(weight_sum)

    zeros = tl.zeros((SAMPLES,), tl.float32)
    program_loss = zeros
    for done in range(0, program_samples, SAMPLES):
        sample = program * program_samples + done + tl.arange(0, SAMPLES)
        exists = sample < samples
        counted, weight = _weights(labels + sample, loss_weight, exists, classes, ignore_index)
        scale, multiplier = zeros + shared_scale, zeros + shared_multiplier
        angle, shift = zeros + shared_angle, zeros + shared_shift
        if terms is not None:
            scale = tl.load(terms + sample * 4, exists, other=0.0)
            multiplier = tl.load(terms + sample * 4 + 1, exists, other=0.0)
            angle = tl.load(terms + sample * 4 + 2, exists, other=0.0)
            shift = tl.load(terms + sample * 4 + 3, exists, other=0.0)
        # Smoothed and weighted, a label gives `on_own` to its class and `on_others` to the rest.
        on_own = (1 - smoothing + spread) * weight
        on_others = spread * (all_weight - weight)
        loss, by_scale, by_multiplier, by_angle, by_shift = zeros, zeros, zeros, zeros, zeros
        for index in range(rows_each):
            row = sample * rows_each + index
            step = tl.cast(samples, tl.int64) * rows_each * 5
            target, lse, mean, total = _merged(summaries + row * 5, exists, parts, step, PARTS)
            rule = tl.where(index < levels, outside, NO_ANGLE)  # DF is no cosine
            own, along_cosine, along_multiplier, along_angle = _with_margin(
                target, multiplier, angle, rule
            )
            own -= shift
            nll, p, not_p = _softplus(lse - scale * own)
            loss += (on_own + on_others) * nll + scale * (on_others * own - spread * total)
            along_lse = (on_own + on_others) * not_p / divisor
            along_logit, along_total = (on_others * p - on_own * not_p) / divisor, -spread / divisor
            along_own = scale * along_logit
            tl.store(slopes + row * 4, lse, exists)
            tl.store(slopes + row * 4 + 1, tl.where(counted, along_own * along_cosine, 0.0), exists)
            tl.store(slopes + row * 4 + 2, tl.where(counted, along_lse, 0.0), exists)
            tl.store(slopes + row * 4 + 3, tl.where(counted, along_total * scale, 0.0), exists)
            by_scale += along_lse * mean + along_logit * own + along_total * total
            by_multiplier += along_own * along_multiplier
            by_angle += along_own * along_angle
            by_shift -= along_own
        if term_slopes is not None:
            tl.store(term_slopes + sample * 4, tl.where(counted, by_scale, 0.0), exists)
            tl.store(term_slopes + sample * 4 + 1, tl.where(counted, by_multiplier, 0.0), exists)
            tl.store(term_slopes + sample * 4 + 2, tl.where(counted, by_angle, 0.0), exists)
            tl.store(term_slopes + sample * 4 + 3, tl.where(counted, by_shift, 0.0), exists)
        loss = tl.where(counted, loss, 0.0)
        program_loss += loss
        if reduction == EACH:
            tl.store(losses + sample, loss, exists)
    if reduction != EACH:
        tl.store(losses + program, tl.sum(program_loss) / divisor)


def finish(
    summaries: Tensor, targets: Targets, options: Options, results: Results, *, tiling: int
) -> None:
    parts, samples, rows_each, _ = summaries.shape
    tile_samples, tile_parts = (256, 1) if parts == 1 else (16, 16)
    alone = parts == 1 and samples <= ONE_PROGRAM
    program_samples = samples if alone else tile_samples
    programs, losses = cdiv(samples, program_samples), results.loss
    if programs > 1 and options.reduction != "none":
        losses = summaries.new_empty(programs)
    weight = targets.loss_weight
    launch(
        finish_kernel,
        summaries,
        programs,
        summaries=summaries,
        labels=targets.labels,
        terms=targets.terms,
        loss_weight=weight,
        weight_sum=weight.sum() if weight is not None and options.smoothing else None,
        losses=losses,
        slopes=results.slopes,
        term_slopes=results.term_slopes,
        samples=samples,
        program_samples=program_samples,
        levels=targets.levels,
        rows_each=rows_each,
        parts=parts,
        classes=targets.classes,
        ignore_index=options.ignore_index,
        outside=options.outside,
        reduction=REDUCTIONS.index(options.reduction),
        shared_scale=float(options.scale),
        shared_multiplier=float(options.multiplier),
        shared_angle=float(options.angle),
        shared_shift=float(options.shift),
        smoothing=options.smoothing,
        SAMPLES=tile_samples,
        PARTS=tile_parts,
        num_warps=8,
    )
    if losses is not results.loss:
        torch.sum(losses, 0, out=results.loss)
