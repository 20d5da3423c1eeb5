"""Exact search by dot product."""

import numpy as np
import torch
from torch import Tensor

from ..models.model import Templates

BLOCK_QUERIES, BLOCK_SCORES = 1024, 1 << 22


def _dot_products(queries: Tensor, templates: Tensor) -> Tensor:
    """queries @ templates.T as a 1 × 1 convolution, which oneDNN does faster than MKL would."""
    if not len(queries):
        return queries @ templates.T
    image = templates[None, :, None].permute(0, 3, 1, 2)
    return torch.conv2d(image, queries[:, :, None, None])[0, :, :, 0]


def search(queries: Templates, templates: Templates, k: int) -> tuple[Tensor, Tensor]:
    """The k best templates for each query: scores [Q, k] in falling order, and positions."""
    k, found = min(k, len(templates)), []
    for block in torch.from_numpy(np.ascontiguousarray(queries, np.float32)).split(BLOCK_QUERIES):
        step = max(k, BLOCK_SCORES // max(1, len(block)))
        scores, places = [], []
        for index, part in enumerate(torch.from_numpy(templates).split(step)):
            best = _dot_products(block, part).topk(min(k, len(part)))
            scores.append(best.values)
            places.append(best.indices + index * step)
        best = torch.cat(scores, 1).topk(k)
        found.append((best.values, torch.cat(places, 1).gather(1, best.indices)))
    return torch.cat([scores for scores, _ in found]), torch.cat([places for _, places in found])
