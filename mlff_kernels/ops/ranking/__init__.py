"""top_classes: the best classes for each sample, without storing a score for every class."""

from numbers import Integral

import torch
from torch import Tensor

from ... import reference
from ...backends import choose_backend
from ..checks import check_scored
from ..dispatch import needs_reference
from ..rows import scored_rows
from . import raw

BLOCK_ROWS, BLOCK_VALUES = 1024, 1 << 21
BLOCK_CANDIDATES = 1 << 16  # rows × k; the kernel keeps twice as many for each thread


def top_classes(
    features: Tensor, class_weight: Tensor, k: int = 1, *, decision_center: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The k best classes, as scores [B, k] in falling order and class numbers [B, k].

    Features [B, d] are scored by cosine. With a `decision_center` [d], features [B, n+1, d] are
    scored by decision fusion, equation 5.
    """
    dtype = check_scored(features, class_weight, decision_center)
    if not isinstance(k, Integral) or not 1 <= k <= class_weight.shape[0]:
        raise ValueError(f"k: got {k!r}, expected 1 to {len(class_weight)}, the number of classes")
    k, backend = int(k), choose_backend("auto", features.device, dtype, raw.BACKENDS)
    centers = () if decision_center is None else (decision_center,)
    if not features.numel() or needs_reference(features, class_weight, *centers):
        backend = "reference"

    def best(part: Tensor) -> tuple[Tensor, Tensor]:
        rows = scored_rows(part, decision_center, backend)
        rows = rows if decision_center is None else rows[:, -1]
        if backend == "reference":
            return _block_by_block(rows, class_weight, k)
        return raw.forward(rows, class_weight, k, dtype, backend)

    step = min(BLOCK_ROWS, max(16, BLOCK_CANDIDATES // k))
    with torch.no_grad():
        if features.shape[0] <= step:
            return best(features)
        scores, classes = zip(*map(best, features.split(step)), strict=True)
    return torch.cat(scores), torch.cat(classes)


def _block_by_block(rows: Tensor, class_weight: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """In plain PyTorch, for any device."""
    step = max(k, BLOCK_VALUES // max(*rows.shape, 1))
    best = rows[:, :0]
    classes = rows.new_empty((len(rows), 0), dtype=torch.int64)
    for first in range(0, len(class_weight), step):
        weight = reference.widen(class_weight[first : first + step])
        scores = reference.widen(rows @ weight.T).div_(reference.lengths(weight).T)
        scores, found = scores.topk(min(k, len(weight)))
        best, order = torch.cat([best, scores], 1).topk(k)
        classes = torch.cat([classes, found + first], 1).gather(1, order)
    return best, classes
