"""margin_loss and mlff_loss: equations 4, 5 and 11-13. A back end is as loss_steps.py says."""

import functools
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.distributed import ProcessGroup

from ... import reference
from ...backends import choose_backend
from ...checks import (
    autocast_dtype,
    check_exactly,
    check_label_values,
    check_labels,
    check_scored,
    check_tensor,
    names_no_class,
)
from ...loss_options import REDUCTIONS, LossOptions, check_loss_weight, check_terms, loss_options
from ...margins import Margin, Term, margin_of
from .. import loss_steps, repeats
from ..dispatch import (
    backward_needs_reference,
    check_launch,
    is_traced,
    needs_reference,
    raw_operator,
    reference_gradients,
)
from ..layout import all_dense, dense, empty_dense
from ..loss_steps import OPERATOR, SLOPE_FIELDS, TERM_FIELDS, Inputs, Needs, Options, Targets
from ..routes import backend_module
from ..shards import Sizes, sharded_loss

SCORE_BUDGET = 32 << 20


class Execution(NamedTuple):
    """Where and how a loss is computed, as against what it is."""

    backend: str
    score_budget: int
    process_group: ProcessGroup | None
    process_sizes: Sizes | None


def margin_loss(
    features: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    *,
    scale: Term = 30.0,
    margin: Term | Sequence[Term] = 0.35,
    kind: str = "additive",
    weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    ignore_index: int = -100,
    backend: str = "auto",
    score_budget: int = SCORE_BUDGET,
    process_group: ProcessGroup | None = None,
    process_sizes: Sizes | None = None,
) -> Tensor:
    """Softmax cross-entropy on scaled cosines, with a margin for the true class.

    Args:
        features: [B, d].
        class_weight: [C, d]. Neither it nor the features need unit length.
        labels: [B], integers from 0 to C - 1, or `ignore_index`.
        scale: s, the factor from cosines to logits: a number, or a tensor of one value.
        margin: m: a number, or a tensor of one value or of [B]. Angles are in radians. Tensors get
            their gradients, as the scale does.
        kind: "additive", cos θ - m (AM-Softmax, CosFace); "arc", cos(θ + m) (ArcFace); or
            "combined", cos(m1·θ + m2) - m3, whose `margin` is (m1, m2, m3).
        weight, label_smoothing, reduction, ignore_index: as in
            `torch.nn.functional.cross_entropy`, on the logits with the margin.
        backend: "auto", "cpu", "triton", "torch" or "reference".
        score_budget: bytes for scores that do not fit in the class weights' gradient. The backward
            pass computes again those that fit in neither.
        process_group: if given, `class_weight` is this process's shard, the shards being in rank
            order, and `labels` number the classes of all shards. The loss is that of this process's
            samples; the shard gets the gradient of the processes' mean loss.
        process_sizes: each process's (samples, classes), which then need not be exchanged.

    Returns:
        A scalar, or [B] with reduction "none"; float32, or float64 if the inputs are.

    Example:
        >>> margin_loss(torch.eye(2), torch.eye(2), torch.tensor([0, 1]), scale=1, margin=1)
        tensor(0.6931)
    """
    options = _options(scale, margin, kind, weight, label_smoothing, reduction, ignore_index)
    execution = Execution(backend, score_budget, process_group, process_sizes)
    return loss(features, None, class_weight, labels, options, execution)


def mlff_loss(
    features: Tensor,
    decision_center: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    *,
    scale: Term = 30.0,
    margin: Term | Sequence[Term] = 0.35,
    kind: str = "additive",
    weight: Tensor | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    ignore_index: int = -100,
    backend: str = "auto",
    score_budget: int = SCORE_BUDGET,
    process_group: ProcessGroup | None = None,
    process_sizes: Sizes | None = None,
) -> Tensor:
    """Equation 13: `margin_loss` of every feature, plus that of their fused decision.

    `features` is [B, n+1, d], the fused feature last, and `decision_center` is [d]. The rest is as
    in `margin_loss`. The fused decision is no cosine, so its margin is additive for every `kind`:
    m, or m2 + m3.
    """
    options = _options(scale, margin, kind, weight, label_smoothing, reduction, ignore_index)
    check_tensor("decision_center", decision_center)
    execution = Execution(backend, score_budget, process_group, process_sizes)
    return loss(features, decision_center, class_weight, labels, options, execution)


def _parse_options(scale: Term, margin: object, kind: str, *rest: Any) -> LossOptions:
    return loss_options(scale, margin_of(kind, margin), *rest)


_remembered_options = functools.lru_cache(maxsize=64, typed=True)(_parse_options)


def _options(scale: Term, margin: Any, kind: str, weight: Tensor | None, *rest: Any) -> LossOptions:
    plain = type(scale) in (float, int) and type(margin) in (float, int) and weight is None
    parse = _remembered_options if plain and not is_dynamo_compiling() else _parse_options
    return parse(scale, margin, kind, weight, *rest)


def check_score_budget(budget: int) -> int:
    if not isinstance(budget, (int, Integral)) or budget < 0:
        raise ValueError(
            f"score_budget: got {budget!r}, expected a number of bytes, as an int from 0"
        )
    return min(int(budget), 2**62)


def loss(
    features: Tensor,
    center: Tensor | None,
    class_weight: Tensor,
    labels: Tensor,
    given: LossOptions,
    execution: Execution,
) -> Tensor:
    """`reference.loss`, on the back end that suits the call."""
    kind = None
    if execution.process_group is None and execution.process_sizes is None:
        kind = repeats.kind_of((given, execution), features, center, class_weight, labels)
    if kind and (repeat := repeats.KNOWN.get(kind)):
        return repeat(features, center, class_weight, labels)
    check_tensor("features", features)
    cast = autocast_dtype(features)
    check_scored(features, center, class_weight, mixed=cast is not None)
    check_labels(labels, features)
    has_tensors = check_terms(given, features)
    backend, budget, group, sizes = execution
    budget, dtype = check_score_budget(budget), cast or features.dtype
    if labels.dtype is not torch.int64:
        labels, kind = labels.long(), None
    backend = choose_backend(backend, features.device, dtype, OPERATOR.backends)
    wide, margin, loss_weight = reference.widened(dtype), given.margin, given.weight
    numbers: Any = given.scale, margin.multiplier, margin.angle, margin.shift
    terms = None
    # As arguments of an operator, numbers would be compiled in, again for each new value.
    if has_tensors or group is not None or is_dynamo_compiling():
        zeros = features.new_zeros(features.shape[0], dtype=wide)
        terms, numbers = torch.stack([zeros + x for x in numbers], 1).to(wide), (0.0,) * 4
    if loss_weight is not None:
        loss_weight = loss_weight.to(wide)
    inputs = Inputs(features, center, class_weight, terms, labels, loss_weight)
    scale, multiplier, angle, shift = numbers
    options = Options(
        scale=scale,
        multiplier=multiplier,
        angle=angle,
        shift=shift,
        outside=margin.outside,
        smoothing=given.label_smoothing,
        reduction=given.reduction,
        ignore_index=given.ignore_index,
        dtype=dtype,
        score_budget=budget,
        # The reference has no steps for shards to exchange anything between.
        backend="torch" if backend == "reference" else backend,
    )

    if group is not None:
        sharded = sharded_loss
        if is_dynamo_compiling():
            sharded = torch.compiler.disable(sharded)
        return sharded(inputs, options, group, sizes)
    if sizes is not None:
        raise ValueError("process_sizes: got sizes but no process_group")
    if loss_weight is not None:
        check_loss_weight(loss_weight, class_weight.shape[0], features)
    transformed = needs_reference(*inputs)
    if backend == "reference" or transformed or not features.numel():
        if not (transformed or is_traced()):
            check_label_values(labels, class_weight.shape[0], given.ignore_index)
        return _eager(features, center, class_weight, labels, given)
    tracks = torch.is_grad_enabled()
    needs = Needs(
        tracks and features.requires_grad,
        tracks and center is not None and center.requires_grad,
        tracks and class_weight.requires_grad,
        tracks and terms is not None and terms.requires_grad,
    )
    if kind and backend == "cpu" and terms is None and loss_weight is None and needs.scores:
        repeat = backend_module(OPERATOR.name, backend).repeater(inputs, options, needs)
        return repeats.remember(kind, repeat)(features, center, class_weight, labels)
    if True in needs:
        return MarginLoss.apply(*inputs, options, needs)
    return raw_forward(inputs, options, needs)[0]


def _eager(
    features: Tensor,
    center: Tensor | None,
    class_weight: Tensor,
    labels: Tensor,
    options: LossOptions,
) -> Tensor:
    """The reference, with a NaN loss where a bad label would stop a GPU."""
    if labels.is_cpu:
        return reference.loss(features, center, class_weight, labels, options)
    bad = names_no_class(labels, class_weight.shape[0], options.ignore_index)
    found = reference.loss(features, center, class_weight, labels.masked_fill(bad, 0), options)
    return found * torch.where(bad if found.ndim else bad.any(), torch.nan, 1.0)


class MarginLoss(torch.autograd.Function):
    """The forward pass finds the loss's slopes too, and keeps what scores it has room for."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        center: Tensor | None,
        class_weight: Tensor,
        terms: Tensor | None,
        labels: Tensor,
        loss_weight: Tensor | None,
        options: Options,
        needs: Needs,
    ) -> Tensor:
        inputs = Inputs(features, center, class_weight, terms, labels, loss_weight)
        loss, slopes, term_slopes = raw_forward(inputs, options, needs)
        ctx.save_for_backward(slopes, term_slopes, *inputs)
        ctx.options, ctx.needs = options, needs
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        slopes, term_slopes, *saved = ctx.saved_tensors
        found = differentiate(Inputs(*saved), ctx.options, ctx.needs, slopes, term_slopes, grads[0])
        return *found, None, None, None, None


def differentiate(
    inputs: Inputs,
    options: Options,
    needs: Needs,
    slopes: Tensor,
    term_slopes: Tensor | None,
    grad: Tensor,
) -> tuple[Tensor | None, ...]:
    """The gradients of the features, the centre, the class weights and the terms."""
    if backward_needs_reference(grad):
        return _reference_gradients(inputs, options, needs, grad)
    found = raw_backward(inputs, options, needs, slopes, grad)
    return *found, loss_steps.term_gradient(term_slopes, grad)


def _reference_gradients(
    inputs: Inputs, options: Options, needs: Needs, grad: Tensor
) -> tuple[Tensor | None, ...]:
    def eager(
        features: Tensor, center: Tensor | None, class_weight: Tensor, terms: Tensor | None
    ) -> Tensor:
        scale: Term = options.scale
        margin = Margin(options.multiplier, options.angle, options.shift, options.outside)
        if terms is not None:
            scales, multiplier, angle, shift = terms.unbind(1)
            # One scale was spread over the samples, and their gradients are summed again.
            scale, margin = scales[0], Margin(multiplier, angle, shift, options.outside)
        rules = options.smoothing, options.reduction, options.ignore_index
        given = LossOptions(scale, margin, inputs.loss_weight, *rules)
        features, class_weight = reference.widen(features), reference.widen(class_weight)
        return _eager(features, center, class_weight, inputs.labels, given)

    differentiable = inputs.features, inputs.center, inputs.class_weight, inputs.terms
    return reference_gradients(eager, differentiable, needs, grad)


def _dense(inputs: Inputs) -> Inputs:
    if all_dense(*inputs):
        return inputs
    features, center, class_weight, terms, labels, loss_weight = inputs
    return Inputs(
        features.contiguous(),
        dense(center),
        class_weight.contiguous(),
        dense(terms),
        labels.contiguous(),
        dense(loss_weight),
    )


def _check_forward(inputs: Inputs, options: Options, needs: Needs) -> None:
    features, center, class_weight, terms, labels, loss_weight = inputs
    check_scored(features, center, class_weight, mixed=True)
    check_launch(options.backend, OPERATOR.backends, options.dtype, features, class_weight)
    samples, wide = features.shape[0], reference.widened(options.dtype)
    check_exactly("labels", labels, features, (samples,), torch.int64)
    check_exactly("terms", terms, features, (samples, TERM_FIELDS), wide)
    check_exactly("loss_weight", loss_weight, features, class_weight.shape[:1], wide)
    check_score_budget(options.score_budget)
    if options.reduction not in REDUCTIONS or (needs.needs_center and center is None):
        raise ValueError("got an unknown reduction, or was asked for an absent centre's gradient")


# Kept scores are memory that the compiler's CUDA graphs would not know of.
UNGRAPHED = (torch.Tag.cudagraph_unsafe,)


@raw_operator(
    "margin_loss_forward",
    3,
    _check_forward,
    lambda *arguments: tuple(loss_steps.allocate_results(*arguments)),
    UNGRAPHED,
)
def raw_forward(inputs: Inputs, options: Options, needs: Needs) -> tuple[Any, ...]:
    """The fields of `loss_steps.Results`."""
    inputs, on_cpu = _dense(inputs), options.backend == "cpu"
    if not on_cpu:  # whose kernel checks them at no cost
        check_label_values(inputs.labels, inputs.class_weight.shape[0], options.ignore_index)
    results = loss_steps.allocate_results(inputs, options, needs)

    def body(kernels: Any) -> None:
        if on_cpu:
            kept = kernels.score_and_finish(inputs, options, needs, results)
        else:
            summaries, kept = kernels.score(inputs, options, needs)
            kernels.finish(summaries, Targets.of(inputs), options, results)
        if needs.scores:
            loss_steps.leave_kept(results.slopes, kernels, kept)

    loss_steps.run(inputs, options, needs, body)
    return tuple(results)


def _check_backward(
    inputs: Inputs, options: Options, needs: Needs, slopes: Tensor, grad: Tensor
) -> None:
    _check_forward(inputs, options, needs)
    features, wide = inputs.features, reference.widened(options.dtype)
    samples = features.shape[0]
    check_exactly("slopes", slopes, features, (samples, inputs.rows_each, SLOPE_FIELDS), wide)
    check_exactly("grad", grad, features, (samples,) if options.reduction == "none" else (), wide)


def _allocate_backward(
    inputs: Inputs, options: Options, needs: Needs, slopes: Tensor, grad: Tensor
) -> tuple[Tensor | None, ...]:
    return (
        empty_dense(inputs.features) if needs.needs_features else None,
        empty_dense(inputs.center) if needs.needs_center and inputs.center is not None else None,
        empty_dense(inputs.class_weight) if needs.needs_class_weight else None,
    )


@raw_operator("margin_loss_backward", 3, _check_backward, _allocate_backward, UNGRAPHED)
def raw_backward(
    inputs: Inputs, options: Options, needs: Needs, slopes: Tensor, grad: Tensor
) -> tuple[Tensor | None, ...]:
    """Those gradients of the features, the centre and the class weights that `needs` asks for."""
    return loss_steps.gradients(
        _dense(inputs), options, needs, slopes, slopes.contiguous(), grad.contiguous()
    )
