"""The best classes for each sample, in memory that does not grow with samples times classes."""

import torch
from torch import Tensor

from ... import reference
from .checks import check_center, check_classifier, product_dtype
from .rows import decision_rows, unit_rows

BLOCK_ROWS, BLOCK_VALUES = 512, 1 << 21


@torch.no_grad()
def top_classes(
    features: Tensor, class_weight: Tensor, k: int = 1, *, decision_center: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The k best classes, as scores [B, k] in falling order and class numbers [B, k].

    Features [B, d] are scored by cosine. With a `decision_center` [d], features [B, n+1, d] are
    scored by decision fusion, equation 5.
    """
    check_classifier(features, class_weight, "[B, d]" if decision_center is None else "[B, n+1, d]")
    product_dtype(features, class_weight)
    if decision_center is not None:
        check_center("decision_center", decision_center, features)
    if not 1 <= k <= len(class_weight):
        raise ValueError(f"k: got {k}, expected 1 to {len(class_weight)}, the number of classes")
    scores, classes = [], []
    for part in features.split(BLOCK_ROWS):
        rows = (
            unit_rows(part)
            if decision_center is None
            else decision_rows(part, decision_center)[:, -1]
        )
        best = _top_of_block(rows, class_weight, k)
        scores.append(best[0])
        classes.append(best[1])
    return torch.cat(scores), torch.cat(classes)


def _top_of_block(rows: Tensor, class_weight: Tensor, k: int) -> tuple[Tensor, Tensor]:
    step = max(k, BLOCK_VALUES // max(*rows.shape, 1))
    best, classes = rows[:, :0], rows.new_empty((len(rows), 0), dtype=torch.int64)
    for first in range(0, len(class_weight), step):
        weight = reference.widen(class_weight[first : first + step])
        scores = reference.widen(rows @ weight.T).div_(reference.lengths(weight).T)
        scores, found = scores.topk(min(k, len(weight)))
        best, order = torch.cat([best, scores], 1).topk(k)
        classes = torch.cat([classes, found + first], 1).gather(1, order)
    return best, classes
