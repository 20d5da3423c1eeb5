"""Launches csrc/cpu/loss_forward.h and loss_gradients.h."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import native
from ...checks import check_label_values
from ...loss_options import REDUCTIONS
from ...native import DTYPE_CODES, Arguments, address, dtype_code
from ...reference import widened
from ..loss_steps import (
    SUMMARY_FIELDS,
    Inputs,
    Needs,
    Options,
    Results,
    Targets,
    allocate_results,
    leave_kept,
    take_kept,
)
from ..repeats import is_plain_backward
from .op import differentiate

THIS = sys.modules[__name__]
THREADED_WORK = 500_000  # multiply-adds; less is over before other threads could wake
JOB_CLASSES = 48  # with fewer, a job spends more on reading the rows than on scoring them


class Plan(NamedTuple):
    class_parts: int
    spare_bytes: int
    arguments: Arguments  # all but addresses


class Kept(NamedTuple):
    """The memory that holds the scores, and the plan by which they were laid out."""

    gradient: Tensor | None
    spare: Tensor | None
    plan: Plan


def _option_arguments(options: Options) -> Arguments:
    return {
        "dtype": DTYPE_CODES[options.dtype],
        "scale": options.scale,
        "multiplier": options.multiplier,
        "angle": options.angle,
        "shift": options.shift,
        "outside": options.outside,
        "smoothing": options.smoothing,
        "reduction": REDUCTIONS.index(options.reduction),
        "ignore_index": options.ignore_index,
    }


def _plan(inputs: Inputs, options: Options, needs: Needs) -> Plan:
    features, center, class_weight = inputs.features, inputs.center, inputs.class_weight
    samples, levels, (classes, d) = features.shape[0], inputs.levels, class_weight.shape
    threads = torch.get_num_threads()
    rows = samples * levels
    # Each job reads all of the side that is not split, and sums a gradient of its own for it.
    # A row costs about twice what a class does.
    parts = threads if (rows + 8) * d * (classes + 32) >= THREADED_WORK else 1
    if classes >= 2 * rows:
        class_parts, sample_parts = max(1, min(parts, classes // JOB_CLASSES)), 1
    else:
        class_parts, sample_parts = 1, min(parts, samples)
    spare_bytes, class_bytes = 0, rows * options.dtype.itemsize
    unhoused = classes * (class_bytes - needs.needs_class_weight * d * class_weight.itemsize)
    if unhoused > 0 and needs.scores:
        # Each job keeps whole classes, in each of the two memories.
        spare_bytes = min(unhoused + (2 * class_parts + 1) * class_bytes, options.score_budget)
    arguments = _option_arguments(options) | {
        "samples": samples,
        "levels": levels,
        "classes": classes,
        "d": d,
        "decides": center is not None,
        "centers": samples if center is not None and center.ndim == 2 else 1,
        "features_dtype": dtype_code(features),
        "center_dtype": dtype_code(center),
        "class_weight_dtype": dtype_code(class_weight),
        "class_parts": class_parts,
        "sample_parts": sample_parts,
        "spare_bytes": spare_bytes,
        "threads": threads,
    }
    return Plan(class_parts, spare_bytes, arguments)


def _make_room(plan: Plan, class_weight: Tensor, needs: Needs) -> Kept:
    return Kept(
        torch.empty_like(class_weight) if needs.needs_class_weight else None,
        class_weight.new_empty(plan.spare_bytes, dtype=torch.uint8) if plan.spare_bytes else None,
        plan,
    )


def _scoring_arguments(inputs: Sequence[Any], kept: Kept) -> Arguments:
    """`inputs` has the fields of `Inputs`. Addresses are taken for each pass, since a saved tensor
    may have moved."""
    features, center, class_weight, terms, labels, loss_weight = inputs
    return {
        **kept.plan.arguments,
        "features": features.data_ptr(),
        "center": None if center is None else center.data_ptr(),
        "class_weight": class_weight.data_ptr(),
        "terms": None if terms is None else terms.data_ptr(),
        "labels": labels.data_ptr(),
        "loss_weight": None if loss_weight is None else loss_weight.data_ptr(),
        "grad_class_weight": address(kept.gradient),
        "spare": address(kept.spare),
    }


def score(inputs: Inputs, options: Options, needs: Needs) -> tuple[Tensor, Kept]:
    kept = _make_room(_plan(inputs, options, needs), inputs.class_weight, needs)
    shape = kept.plan.class_parts, len(inputs.labels), inputs.rows_each, SUMMARY_FIELDS
    summaries = inputs.features.new_empty(shape, dtype=widened(options.dtype))
    native.cpu.score_classes(_scoring_arguments(inputs, kept) | {"summaries": address(summaries)})
    return summaries, kept


def finish(summaries: Tensor, targets: Targets, options: Options, results: Results) -> None:
    parts, samples, rows_each, _ = summaries.shape
    arguments = {
        "class_parts": parts,
        "samples": samples,
        "levels": targets.levels,
        "classes": targets.classes,
        "decides": rows_each > targets.levels,
        "labels": address(targets.labels),
        "terms": address(targets.terms),
        "loss_weight": address(targets.loss_weight),
        "summaries": address(summaries),
        "loss": address(results.loss),
        "slopes": address(results.slopes),
        "term_slopes": address(results.term_slopes),
        "threads": 1,
    }
    native.cpu.finish_loss(arguments | _option_arguments(options))


def score_and_finish(inputs: Inputs, options: Options, needs: Needs, results: Results) -> Kept:
    """Both steps in one launch."""
    kept = _make_room(_plan(inputs, options, needs), inputs.class_weight, needs)
    _launch_forward(inputs, options, kept, *results)
    return kept


def _launch_forward(
    inputs: Sequence[Any],
    options: Options,
    kept: Kept,
    loss: Tensor,
    slopes: Tensor,
    term_slopes: Tensor | None,
) -> None:
    arguments = _scoring_arguments(inputs, kept)
    arguments["loss"], arguments["slopes"] = loss.data_ptr(), slopes.data_ptr()
    arguments["term_slopes"], arguments["summaries"] = address(term_slopes), None
    try:
        native.cpu.loss_forward(arguments)
        return
    except IndexError as error:
        refusal = error
    named = Inputs(*inputs)  # this says which label it was
    check_label_values(named.labels, len(named.class_weight), options.ignore_index)
    raise refusal


def gradients(
    inputs: Sequence[Any],
    options: Options,
    needs: Needs,
    kept: Kept,
    slopes: Tensor,
    upstream: Tensor,
) -> tuple[Tensor | None, ...]:
    features, center, *_ = inputs
    grad_features = torch.empty_like(features) if needs.needs_features else None
    grad_center = torch.empty_like(center) if needs.needs_center else None
    arguments = _scoring_arguments(inputs, kept)
    arguments["slopes"], arguments["upstream"] = slopes.data_ptr(), upstream.data_ptr()
    arguments["upstream_step"] = upstream.ndim
    arguments["grad_features"], arguments["grad_center"] = (
        address(grad_features),
        address(grad_center),
    )
    native.cpu.loss_gradients(arguments)
    return grad_features, grad_center, kept.gradient


class Repeat(NamedTuple):
    """A kind of call that has been checked, with no terms or loss weights; see repeats.py."""

    plan: Plan
    options: Options
    needs: Needs
    wide: torch.dtype
    loss_shape: tuple[int, ...]
    slopes_shape: tuple[int, ...]


def repeater(inputs: Inputs, options: Options, needs: Needs) -> Callable[..., Tensor]:
    loss, slopes, _ = allocate_results(inputs, options, needs)
    shapes = tuple(loss.shape), tuple(slopes.shape)
    call = Repeat(_plan(inputs, options, needs), options, needs, loss.dtype, *shapes)
    return functools.partial(RepeatedLoss.apply, call)


class RepeatedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: Repeat,
        features: Tensor,
        center: Tensor | None,
        class_weight: Tensor,
        labels: Tensor,
    ) -> Tensor:
        loss = features.new_empty(call.loss_shape, dtype=call.wide)
        slopes, kept = (
            loss.new_empty(call.slopes_shape),
            _make_room(call.plan, class_weight, call.needs),
        )
        inputs = features, center, class_weight, None, labels, None
        _launch_forward(inputs, call.options, kept, loss, slopes, None)
        leave_kept(slopes, THIS, kept)
        ctx.save_for_backward(slopes, features, center, class_weight, labels)
        ctx.call = call
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        slopes, features, center, class_weight, labels = saved = ctx.saved_tensors
        inputs = features, center, class_weight, None, labels, None
        options, needs, grad = ctx.call.options, ctx.call.needs, grads[0]
        if is_plain_backward(grad, saved) and (kept := take_kept(slopes, THIS)):
            return None, *gradients(inputs, options, needs, kept, slopes, grad.contiguous()), None
        # The terms' gradient, None, stands in the labels' place.
        return None, *differentiate(Inputs(*inputs), options, needs, slopes, None, grad)
