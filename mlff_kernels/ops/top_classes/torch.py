"""top_classes on PyTorch's own operators, a block of classes at a time."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ...reference import normalize, ranked_rows, widen
from ..layout import block_size, blocks
from ..library_product import multiply
from .op import Inputs


def keep_best(shortlists: Iterable[tuple[Tensor, Tensor]], scores: Tensor, classes: Tensor) -> None:
    """Fills the outputs with the best of several shortlists. The first has at least k entries."""
    best, named = scores[:, :0], classes[:, :0]
    for found, labels in shortlists:
        best, order = torch.cat([best, found], 1).topk(scores.shape[1])
        named = torch.cat([named, labels], 1).gather(1, order)
    scores.copy_(best)
    classes.copy_(named)


def forward(inputs: Inputs, dtype: torch.dtype, scores: Tensor, classes: Tensor) -> None:
    rows, k = ranked_rows(widen(inputs.features), inputs.center).to(dtype), scores.shape[1]

    def shortlist(block: slice) -> tuple[Tensor, Tensor]:
        weight = normalize(widen(inputs.class_weight[block])).to(dtype)
        found, labels = widen(multiply(rows, weight.T)).topk(min(k, len(weight)))
        return found, labels + block.start

    step = max(k, block_size(rows, max(rows.shape)))
    keep_best(map(shortlist, blocks(len(inputs.class_weight), step)), scores, classes)
