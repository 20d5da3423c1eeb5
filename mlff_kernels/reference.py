"""Every operator in plain PyTorch. Equation numbers are those of docs/method.md."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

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


def widen(x: Tensor) -> Tensor:
    """In float32 at least: losses are never computed in half precision."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def with_margin(cosine: Tensor, margin: float, kind: str) -> Tensor:
    """The true class's score: cos θ - m, or cos(θ + m)."""
    if kind == "additive":
        return cosine - margin
    sine = (1 - cosine.square()).clamp_min(1e-24).sqrt()  # the root has no gradient at 0
    turned = cosine * math.cos(margin) - sine * math.sin(margin)
    # Past θ + m = π, cos(θ + m) would rise again.
    return torch.where(cosine >= -math.cos(margin), turned, cosine - margin * math.sin(margin))


def reduce(losses: Tensor, counted: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() / counted.sum() if reduction == "mean" else losses.sum()


class LossOptions(NamedTuple):
    scale: float
    margin: float
    kind: str
    reduction: str
    ignore_index: int


def _margin_softmax(scores: Tensor, labels: Tensor, options: LossOptions) -> Tensor:
    """Equation 11, on scores [B, C]."""
    scale, margin, kind, reduction, ignore_index = options
    own = labels.masked_fill(labels == ignore_index, 0)[:, None]
    logits = scores.scatter(1, own, with_margin(scores.gather(1, own), margin, kind))
    return cross_entropy(scale * logits, labels, reduction=reduction, ignore_index=ignore_index)


def margin_loss(
    features: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    *,
    scale: float = 30.0,
    margin: float = 0.35,
    kind: str = "additive",
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Equation 11: features [B, d], class_weight [C, d], labels [B]."""
    cosines = widen(normalize(features) @ normalize(class_weight).T)
    return _margin_softmax(
        cosines, labels, LossOptions(scale, margin, kind, reduction, ignore_index)
    )


def mlff_loss(
    features: Tensor,
    decision_center: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    *,
    scale: float = 30.0,
    margin: float = 0.35,
    kind: str = "additive",
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """Equations 4, 5 and 11-13: features [B, n+1, d], the fused one last; decision_center [d]."""
    cf = widen(normalize(features) @ normalize(class_weight).T)
    df = (center_weights(features, decision_center)[..., None] * cf).sum(1)
    repeated = labels.repeat_interleave(cf.shape[1])
    levels = _margin_softmax(
        cf.flatten(0, 1), repeated, LossOptions(scale, margin, kind, "none", ignore_index)
    )
    # DF is no cosine, so it has no angle to add a margin to.
    decision = _margin_softmax(
        df, labels, LossOptions(scale, margin, "additive", "none", ignore_index)
    )
    return reduce(levels.view(cf.shape[:2]).sum(1) + decision, labels != ignore_index, reduction)


def top_classes(
    features: Tensor, class_weight: Tensor, k: int = 1, *, decision_center: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The k best classes by cosine or, with a decision centre, by equation 5."""
    rows = normalize(features)
    if decision_center is not None:
        rows = scored_rows(features, decision_center)[:, -1].to(rows.dtype)
    scores, classes = widen(rows @ normalize(class_weight).T).topk(k)
    return scores, classes


def scored_rows(features: Tensor, center: Tensor | None = None) -> Tensor:
    """The features at length 1. With a centre, [B, n+1, d] gets one more row, whose scores are DF:
    all features share one classifier, so Σ dw·CF (equation 5) is the score of Σ dw·F/|F|."""
    features = widen(features)
    unit = normalize(features)
    if center is None:
        return unit
    decision = (center_weights(features, center)[..., None] * unit).sum(-2, keepdim=True)
    return torch.cat([unit, decision], -2)


def class_scores(
    rows: Tensor, class_weight: Tensor, labels: Tensor, scale: float, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """What the loss kernels compute, for rows [R, d] that are not normalised again.

    Returns each row's score for its own class (0 if ignored, NaN if there is no such class), and
    the log-sum-exp of its scaled scores for the other classes.
    """
    scores = widen(rows @ normalize(class_weight.to(rows.dtype)).T)
    is_target = labels[:, None] == torch.arange(len(class_weight), device=labels.device)
    target = torch.where(is_target, scores, 0).sum(1)
    others = (scale * scores).masked_fill(is_target, torch.finfo(scores.dtype).min)
    known = is_target.any(1) | (labels == ignore_index)
    return torch.where(known, target, torch.nan), others.logsumexp(1)


def loss_from_scores(
    target: Tensor, lse: Tensor, labels: Tensor, rows_each: int, options: LossOptions
) -> Tensor:
    """Equations 11-13 from `class_scores`. The last of a sample's several rows is DF's."""
    scale, margin, kind, reduction, ignore_index = options
    target, lse = (x.view(labels.shape[0], rows_each) for x in (target, lse))
    own = with_margin(target, margin, kind)
    if rows_each > 1 and kind != "additive":
        own = torch.cat([own[:, :-1], target[:, -1:] - margin], 1)
    # -log p, without forming 1 - p. Past the threshold, log(1 + eˣ) is x even in float64.
    losses = softplus(lse.sub(own, alpha=scale), threshold=40)
    counted = labels != ignore_index
    return reduce(torch.where(counted, losses.sum(1), 0), counted, reduction)
