"""margin_loss and mlff_loss: equations 4, 5 and 11-13, without ever storing the logits."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn.functional import softplus

from ... import reference
from ..checks import check_center
from ..rows import scored_rows
from .checks import check_loss_inputs, check_options
from .function import class_scores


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
    backend: str = "auto",
    process_group: ProcessGroup | None = None,
) -> Tensor:
    """Softmax cross-entropy on scaled cosines, with a margin for the true class.

    Args:
        features: [B, d].
        class_weight: [C, d]. Neither it nor the features need unit length.
        labels: [B], integers from 0 to C - 1, or `ignore_index`.
        scale: s, the factor from cosines to logits.
        margin: m; in radians for "arc".
        kind: "additive" (AM-Softmax, CosFace) or "arc" (ArcFace).
        reduction, ignore_index: as in `torch.nn.functional.cross_entropy`.
        backend: "auto", "cpu", "triton" or "reference".
        process_group: if given, `class_weight` is this process's shard, the shards being in rank
            order, and `labels` number the classes of all shards. The loss is that of this process's
            samples; the shard gets the gradient of the processes' mean loss.

    Returns:
        A scalar, or [B] with reduction "none"; float32, or float64 if the inputs are.
    """
    check_options(scale, margin, kind, reduction, ignore_index)
    dtype = check_loss_inputs(features, class_weight, labels, "[B, d]")
    labels = labels.long()
    target, lse = class_scores(
        scored_rows(features, None, backend),
        class_weight,
        labels,
        scale,
        ignore_index,
        dtype,
        backend,
        process_group,
    )
    losses = _cross_entropy(reference.with_margin(target, margin, kind), lse, scale)
    return _reduce(losses, labels != ignore_index, reduction)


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
    backend: str = "auto",
    process_group: ProcessGroup | None = None,
) -> Tensor:
    """Equation 13: `margin_loss` of every feature, plus that of their fused decision.

    `features` is [B, n+1, d], the fused feature last, and `decision_center` is [d]. The rest is as
    in `margin_loss`. The fused decision is no cosine, so its margin is additive for either `kind`.
    """
    check_options(scale, margin, kind, reduction, ignore_index)
    dtype = check_loss_inputs(features, class_weight, labels, "[B, n+1, d]")
    check_center("decision_center", decision_center, features)
    labels = labels.long()
    rows = scored_rows(features, decision_center, backend)
    repeated = labels[:, None].expand(rows.shape[:2]).flatten()
    scores = class_scores(
        rows.flatten(0, 1),
        class_weight,
        repeated,
        scale,
        ignore_index,
        dtype,
        backend,
        process_group,
    )
    target, lse = (x.view(rows.shape[:2]) for x in scores)
    if kind == "additive":
        target = target - margin
    else:
        levels = reference.with_margin(target[:, :-1], margin, kind)
        target = torch.cat([levels, target[:, -1:] - margin], 1)
    return _reduce(_cross_entropy(target, lse, scale).sum(1), labels != ignore_index, reduction)


def _cross_entropy(target: Tensor, lse: Tensor, scale: float) -> Tensor:
    """-log p. It forms no 1 - p, so it stays precise as p nears 1."""
    # Past this threshold, log(1 + eˣ) is x even in float64.
    return softplus(lse.sub(target, alpha=scale), threshold=40)


def _reduce(losses: Tensor, counted: Tensor, reduction: str) -> Tensor:
    return reference.reduce(torch.where(counted, losses, 0), counted, reduction)
