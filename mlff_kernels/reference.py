"""Every operator in plain PyTorch. Equation numbers are those of docs/method.md."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from .loss_options import LossOptions, check_terms, loss_options
from .margins import Margin, Outside, Term, margin_of

TINY_NORM = 1e-12


def subspace_fuse(features: Tensor | Sequence[Tensor], weight: Tensor, centers: Tensor) -> Tensor:
    """Equations 1-3: features [..., n, d], weight [d, k*f], centers [k, f] -> [..., k*f]."""
    if not isinstance(features, Tensor):
        features = torch.stack(tuple(features), dim=-2)
    d = features.shape[-1]
    projected = (features @ weight).unflatten(-1, centers.shape)
    # The two casts matter only under autocast, where this acts as a linear layer does.
    distance = (projected - centers.to(projected.dtype)).square().sum(-1, keepdim=True)
    sw = torch.exp(-distance / d)
    return (sw * projected).sum(-3).flatten(-2).to(projected.dtype)


def center_weights(features: Tensor, center: Tensor) -> Tensor:
    """Equations 4 and 7: features [..., d], center [d] -> [...]."""
    return torch.exp(-(features - center).square().mean(-1))


def lengths(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """[..., d] -> [..., 1]. A zero vector counts as 1 long, which keeps its gradient finite."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=dtype)
    return norm.masked_fill(norm < TINY_NORM, 1)


def normalize(x: Tensor) -> Tensor:
    return x / lengths(x)


def widened(dtype: torch.dtype) -> torch.dtype:
    """Float32 at least: losses are never computed in half precision."""
    return dtype if dtype is torch.float64 else torch.float32


def widen(x: Tensor) -> Tensor:
    return x.to(widened(x.dtype))


def cosines(features: Tensor, class_weight: Tensor) -> Tensor:
    """CF: features [..., d], class_weight [C, d] -> [..., C]."""
    return widen(normalize(features) @ normalize(class_weight).T)


def with_margin(cosine: Tensor, margin: Margin) -> Tensor:
    """The true class's score, cos(multiplier·θ + angle) − shift, for cosines [..., B]."""
    multiplier, angle, shift, outside = margin
    if outside == Outside.NO_ANGLE:
        return cosine - (angle + shift)
    sine = (1 - cosine.square()).clamp_min(1e-24).sqrt()  # the root has no gradient at 0
    theta = torch.atan2(sine, cosine)
    # As cos(θ + turn), which does not lose the cosine's precision on the way through θ.
    turn = (multiplier - 1) * theta + angle
    score = cosine * turn.cos() - sine * turn.sin()
    if outside == Outside.CLAMPED:
        score = score.masked_fill(theta + turn > math.pi, -1).masked_fill(theta + turn < 0, 1)
    if outside == Outside.LINEAR:
        score = torch.where(theta + turn > math.pi, cosine - turn * turn.sin(), score)
    return score - shift


def margin_logits(scores: Tensor, labels: Tensor, options: LossOptions) -> Tensor:
    """Equation 11's logits, for scores [B, C] or [B, rows, C]. An ignored label gets no margin."""
    ignored = labels == options.ignore_index
    own = labels.masked_fill(ignored, 0).view(-1, *[1] * (scores.ndim - 1))
    own = own.expand(*scores.shape[:-1], 1)
    target = scores.gather(-1, own).movedim(0, -1)
    target = torch.where(ignored, target, with_margin(target, options.margin))
    return options.scale * scores.scatter(-1, own, target.movedim(-1, 0).to(scores.dtype))


def _margin_softmax(scores: Tensor, labels: Tensor, options: LossOptions) -> Tensor:
    """Equation 11, for scores [B, C]; or summed over the rows of [B, rows, C]."""
    logits, rows = margin_logits(scores, labels, options), scores.shape[1]
    if scores.ndim == 3:
        logits, labels = logits.flatten(0, 1), labels.repeat_interleave(rows)
    loss = cross_entropy(
        logits,
        labels,
        None if options.weight is None else options.weight.to(logits.dtype),
        ignore_index=options.ignore_index,
        reduction=options.reduction,
        label_smoothing=options.label_smoothing,
    )
    if scores.ndim == 2:
        return loss
    if options.reduction == "none":
        return loss.view(scores.shape[:2]).sum(1)
    return loss * rows if options.reduction == "mean" else loss


def loss(
    features: Tensor,
    decision_center: Tensor | None,
    class_weight: Tensor,
    labels: Tensor,
    options: LossOptions,
) -> Tensor:
    """`mlff_loss` or, with no centre, `margin_loss`."""
    check_terms(options, features)
    cf, labels = cosines(features, class_weight), labels.long()
    each = _margin_softmax(cf, labels, options)
    if decision_center is None:
        return each
    df = (center_weights(features, decision_center)[..., None] * cf).sum(1)
    # DF is no cosine, so it has no angle to add a margin to.
    additive = LossOptions(options.scale, options.margin.without_angle(), *options[2:])
    return each + _margin_softmax(df, labels, additive)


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
) -> Tensor:
    """Equation 11: features [B, d], class_weight [C, d], labels [B]."""
    options = loss_options(
        scale, margin_of(kind, margin), weight, label_smoothing, reduction, ignore_index
    )
    return loss(features, None, class_weight, labels, options)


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
) -> Tensor:
    """Equations 4, 5 and 11-13: features [B, n+1, d], the fused one last; decision_center [d]."""
    options = loss_options(
        scale, margin_of(kind, margin), weight, label_smoothing, reduction, ignore_index
    )
    return loss(features, decision_center, class_weight, labels, options)


def ranked_rows(features: Tensor, decision_center: Tensor | None) -> Tensor:
    """[B, d]: the features at length 1 or, with a centre, a row whose scores are DF.

    All features share one classifier, so Σ dw·CF (equation 5) is the score of Σ dw·F/|F|.
    """
    if decision_center is None:
        return normalize(features)
    wide = widen(features)
    rows = (center_weights(wide, decision_center)[..., None] * normalize(wide)).sum(-2)
    return rows.to(features.dtype)


def top_classes(
    features: Tensor, class_weight: Tensor, k: int = 1, *, decision_center: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The k best classes by cosine or, with a decision centre, by equation 5."""
    rows = ranked_rows(features, decision_center)
    scores, classes = widen(rows @ normalize(class_weight).T).topk(k)
    return scores, classes
