"""The losses on PyTorch's own operators, a block of classes at a time.

Nothing here reads a value on the host, and nothing needs autograd, which an operator cannot use.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...checks import names_no_class
from ...margins import Margin, Outside
from ...reference import TINY_NORM, center_weights, lengths, normalize, widen, with_margin
from ..center_weights.torch import pull
from ..kept_scores import KeptScores
from ..layout import block_size, blocks, empty_dense
from ..library_product import multiply, multiply_into
from ..loss_steps import Inputs, Needs, Options, Results, Targets, merged

MERGED_PARTS = 16  # summaries are merged when so many have gathered


class _Batch:
    """The samples, as each block of classes meets them."""

    def __init__(self, inputs: Inputs, options: Options) -> None:
        self.inputs = inputs
        classes, d = inputs.class_weight.shape
        self.features = widen(inputs.features).view(-1, inputs.levels, d)
        self.units = normalize(self.features)
        self.operand = self.units.view(-1, d).to(options.dtype)
        self.center = None if inputs.center is None else inputs.center.view(-1, 1, d)
        self.dw = None if self.center is None else center_weights(self.features, self.center)
        self.scale = options.scale if inputs.terms is None else inputs.terms[:, :1, None]
        rows = len(self.features) * inputs.rows_each
        self.step = min(classes, max(16, block_size(self.features, max(rows, d))))
        self.blocks = blocks(classes, self.step)

    def unit_weights(self, block: slice) -> Tensor:
        return normalize(widen(self.inputs.class_weight[block]))

    def is_target(self, block: slice) -> Tensor:
        labels = self.inputs.labels
        return labels[:, None, None] == torch.arange(block.start, block.stop, device=labels.device)

    def with_decision(self, cosines: Tensor) -> Tensor:
        """The features' scores, with DF's after them: [B, rows, classes]."""
        cosines = widen(cosines).view(*self.features.shape[:2], -1)
        if self.dw is None:
            return cosines
        return torch.cat([cosines, (self.dw[..., None] * cosines).sum(1, keepdim=True)], 1)

    def slot(self, kept: KeptScores, block: slice) -> Tensor | None:
        memory, shape = kept.block(block.start // self.step), (len(self.operand), -1)
        count = len(self.operand) * (block.stop - block.start)
        return None if memory is None else memory[:count].view(shape)


def score(inputs: Inputs, options: Options, needs: Needs) -> tuple[Tensor, KeptScores]:
    batch, labels = _Batch(inputs, options), inputs.labels
    kept = KeptScores(inputs, needs, batch.step, options.dtype, options.score_budget)
    parts: list[Tensor] = []
    for block in batch.blocks:
        weight, cosines = batch.unit_weights(block).to(options.dtype), batch.slot(kept, block)
        if cosines is None:
            cosines = multiply(batch.operand, weight.T)
        else:
            multiply_into(cosines, batch.operand, weight.T)
        scores, is_target = batch.with_decision(cosines), batch.is_target(block)
        logits = (scores * batch.scale).masked_fill_(is_target, -math.inf)
        peak = logits.amax(-1).clamp_min_(torch.finfo(logits.dtype).min)
        terms = logits.sub_(peak[..., None]).exp_()
        mass, moment = terms.sum(-1), terms.mul_(scores).sum(-1)
        zeros = total = torch.zeros_like(peak)
        if options.smoothing:
            weighted = scores if inputs.loss_weight is None else scores * inputs.loss_weight[block]
            total = weighted.masked_fill(is_target, 0).sum(-1)
        parts.append(torch.stack([zeros, peak, mass, moment, total], -1))
        if len(parts) == MERGED_PARTS:
            parts = list(merged(torch.stack(parts)))
    summaries = merged(torch.stack(parts))
    # By itself, since a half-precision product would round the one score that matters most.
    own = labels.clamp(0, len(inputs.class_weight) - 1)
    target = (batch.units * normalize(widen(inputs.class_weight[own]))[:, None]).sum(-1)
    target = batch.with_decision(target).squeeze(-1)
    summaries[0, ..., 0] = target.masked_fill((own != labels)[:, None], 0)
    return summaries, kept


def _margin_slopes(cosine: Tensor, margin: Margin) -> tuple[Any, Any, Any]:
    """The slopes of `with_margin` along the cosine, the multiplier and the angle."""
    multiplier, angle, _, outside = margin
    if outside == Outside.NO_ANGLE:
        return 1, 0, -1
    sine = (1 - cosine.square()).clamp_min(0).sqrt()
    theta = torch.atan2(sine, cosine)
    turn = (multiplier - 1) * theta + angle
    turn_cos, turn_sin = turn.cos(), turn.sin()
    along_turn = -(cosine * turn_sin + sine * turn_cos)
    through_sine = (cosine * turn_sin - along_turn * (multiplier - 1)) / sine
    along_cosine = turn_cos + through_sine.masked_fill(sine == 0, 0)
    past_pi = theta + turn > math.pi
    if outside == Outside.CLAMPED:
        stopped = past_pi | (theta + turn < 0)
        along_cosine, along_turn = (x.masked_fill(stopped, 0) for x in (along_cosine, along_turn))
    if outside == Outside.LINEAR:
        along_cosine = along_cosine.masked_fill(past_pi, 1)
        along_turn = torch.where(past_pi, -turn_sin - turn * turn_cos, along_turn)
    return along_cosine, along_turn * theta, along_turn


def finish(summaries: Tensor, targets: Targets, options: Options, results: Results) -> None:
    labels, terms, loss_weight, classes, levels = targets
    # Each is [rows, B], so that what belongs to a sample broadcasts.
    target, peak, mass, moment, total = merged(summaries)[0].permute(2, 1, 0)
    lse = peak + mass.log()
    numbers = options.scale, options.multiplier, options.angle, options.shift
    scale, multiplier, angle, shift = numbers if terms is None else terms.unbind(1)
    margin = Margin(multiplier, angle, shift, options.outside)
    margined = target.new_empty((4, *target.shape))
    for rows, kind in (slice(levels), margin), (slice(levels, None), margin.without_angle()):
        found = with_margin(target[rows], kind), *_margin_slopes(target[rows], kind)
        for out, value in zip(margined[:, rows], found, strict=True):
            out.copy_(value) if isinstance(value, Tensor) else out.fill_(value)
    own, along_cosine, along_multiplier, along_angle = margined

    ignored = labels == options.ignore_index
    weight = torch.ones_like(labels, dtype=lse.dtype)
    if loss_weight is not None:
        weight = loss_weight[labels.clamp(0, classes - 1)]
    weight.masked_fill_(names_no_class(labels, classes, options.ignore_index), math.nan)
    divisor = weight.masked_fill(ignored, 0).sum() if options.reduction == "mean" else 1
    all_weight = classes if loss_weight is None else loss_weight.sum()
    # Smoothed and weighted, a label gives `on_own` to its class and `on_others` to the rest.
    spread = options.smoothing / classes
    on_own = (1 - options.smoothing + spread) * weight
    on_others = spread * (all_weight - weight)
    logit = scale * own
    # −log p, without forming 1 − p. Past the threshold, log(1 + eˣ) is x even in float64.
    losses = (
        (on_own + on_others) * softplus(lse - logit, threshold=40)
        + on_others * logit
        - spread * scale * total
    )
    losses = losses.sum(0).masked_fill_(ignored, 0)
    results.loss.copy_(losses if options.reduction == "none" else losses.sum() / divisor)

    p, not_p = torch.sigmoid(logit - lse) / divisor, torch.sigmoid(lse - logit) / divisor
    along_lse, along_logit = (on_own + on_others) * not_p, on_others * p - on_own * not_p
    along_own, along_total = scale * along_logit, torch.full_like(lse, -spread) / divisor
    slopes = torch.stack([along_own * along_cosine, along_lse, along_total * scale])
    results.slopes.copy_(torch.cat([lse[None], slopes.masked_fill_(ignored, 0)]).permute(2, 1, 0))
    if results.term_slopes is not None:
        mean = (moment / mass).masked_fill_(mass == 0, 0)
        along_scale = along_lse * mean + along_logit * own + along_total * total
        along = along_scale, along_own * along_multiplier, along_own * along_angle, -along_own
        results.term_slopes.copy_(torch.stack(along).sum(1).masked_fill_(ignored, 0).T)


def _through_normalize(x: Tensor, grad_unit: Tensor) -> Tensor:
    """The gradient of x, from that of normalize(x), which it overwrites."""
    length = lengths(x)
    radial = (x * grad_unit).sum(-1, keepdim=True) / length.square()
    tiny = torch.linalg.vector_norm(x, dim=-1, keepdim=True) < TINY_NORM
    return grad_unit.addcmul_(x, radial.masked_fill_(tiny, 0), value=-1).div_(length)


def _scaled_down(grad: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The scores' gradient in the products' dtype, and what it was divided by.

    With many classes most of it is below float16's range, so it is moved as high as its sums allow.
    """
    if dtype is not torch.float16:
        return grad.to(dtype), None
    size = grad.abs()
    unit = (torch.maximum(size.sum(0).amax(), size.sum(1).amax()) / 2**15).clamp_min(1e-30)
    return grad.div_(unit).to(dtype), unit


def gradients(
    inputs: Inputs,
    options: Options,
    needs: Needs,
    kept: KeptScores,
    slopes: Tensor,
    upstream: Tensor,
) -> tuple[Tensor | None, ...]:
    batch, levels, dtype = _Batch(inputs, options), inputs.levels, options.dtype
    lse = slopes[..., :1]
    along_target, along_lse, along_total = (slopes[..., 1:] * upstream.view(-1, 1, 1)).split(1, -1)
    along_others = along_lse * batch.scale
    grad_units = torch.zeros_like(batch.units).view(batch.operand.shape)
    grad_dw = torch.zeros_like(batch.units[..., 0])

    def product(a: Tensor, b: Tensor, unit: Tensor | None) -> Tensor:
        return widen(multiply(a, b)) if unit is None else multiply(a, b).float().mul_(unit)

    for block in batch.blocks:
        weight, cosines = batch.unit_weights(block).to(dtype), batch.slot(kept, block)
        scores = batch.with_decision(
            multiply(batch.operand, weight.T) if cosines is None else cosines
        )
        grad = (scores * batch.scale).sub_(lse).exp_().mul_(along_others)
        if options.smoothing:
            grad += (
                along_total
                if inputs.loss_weight is None
                else along_total * inputs.loss_weight[block]
            )
        grad = torch.where(batch.is_target(block), along_target, grad, out=grad)
        if batch.dw is not None:
            grad_dw += (grad[:, levels:] * scores[:, :levels]).sum(-1)
            grad = torch.addcmul(grad[:, :levels], batch.dw[..., None], grad[:, levels:])
        grad, unit = _scaled_down(grad.view(len(grad_units), -1), dtype)
        if needs.rows:
            grad_units += product(grad, weight, unit)
        if kept.gradient is not None:
            grad_weight = product(grad.T, batch.operand, unit)
            kept.gradient[block] = _through_normalize(
                widen(inputs.class_weight[block]), grad_weight
            )

    grad_features = _through_normalize(batch.features, grad_units.view_as(batch.features))
    grad_center = None
    if batch.center is not None and inputs.center is not None:
        pulled = pull(batch.features, batch.center, grad_dw)
        grad_features -= pulled
        grad_center = pulled.sum_to_size(batch.center.shape).view_as(inputs.center)
        grad_center = empty_dense(inputs.center).copy_(grad_center) if needs.needs_center else None
    grad_features = grad_features.view_as(inputs.features).to(inputs.features.dtype)
    return grad_features if needs.needs_features else None, grad_center, kept.gradient
