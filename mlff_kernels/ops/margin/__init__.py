"""margin_loss and mlff_loss: equations 4, 5 and 11-13, without ever storing the logits."""

from torch import Tensor
from torch.distributed import ProcessGroup

from ...reference import LossOptions
from ..checks import check_scored, check_tensor
from ..cross_entropy import cross_entropy
from ..rows import scored_rows
from .checks import check_label_tensor, check_options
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
    options = check_options(scale, margin, kind, reduction, ignore_index)
    return _loss(features, None, class_weight, labels, options, backend, process_group)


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
    options = check_options(scale, margin, kind, reduction, ignore_index)
    check_tensor("decision_center", decision_center)
    return _loss(features, decision_center, class_weight, labels, options, backend, process_group)


def _loss(
    features: Tensor,
    center: Tensor | None,
    class_weight: Tensor,
    labels: Tensor,
    options: LossOptions,
    backend: str,
    group: ProcessGroup | None,
) -> Tensor:
    dtype = check_scored(features, class_weight, center)
    check_label_tensor(labels, features)
    rows, rows_each = scored_rows(features, center, backend), 1
    row_labels = labels = labels.long()
    if center is not None:
        rows, rows_each = rows.flatten(0, 1), rows.shape[1]
        row_labels = labels[:, None].expand(-1, rows_each).flatten()
    scoring = options.scale, options.ignore_index, dtype, backend, group
    target, lse = class_scores(rows, class_weight, row_labels, *scoring)
    return cross_entropy(target, lse, labels, rows_each, options, backend)
