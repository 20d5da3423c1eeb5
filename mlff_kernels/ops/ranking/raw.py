"""The raw operator: it allocates outputs and calls a back end. There is no gradient.

A back end is a module with `forward`. It gets contiguous tensors, and fills the outputs. Class
weights have any float dtype and are multiplied in `dtype`; rows and scores are float32, or float64
if they are.
"""

from typing import Any

import torch
from torch import Tensor

from ..checks import check_scoring
from ..dispatch import launcher, raw_operator

BACKENDS = ("cpu", "reference")


def _check(rows: Tensor, class_weight: Tensor, k: int, dtype: torch.dtype, backend: str) -> None:
    check_scoring(rows, class_weight, dtype, backend, BACKENDS)
    if not 1 <= k <= class_weight.shape[0]:
        raise ValueError(f"k: got {k}, expected 1 to {class_weight.shape[0]}")


def _allocate(rows: Tensor, class_weight: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape = rows.shape[0], k
    return rows.new_empty(shape), rows.new_empty(shape, dtype=torch.int64)


@raw_operator(
    "top_classes(Tensor rows, Tensor class_weight, int k, ScalarType dtype, str backend)"
    " -> (Tensor, Tensor)",
    _check,
    _allocate,
)
def forward(
    rows: Tensor, class_weight: Tensor, k: int, dtype: torch.dtype, backend: str
) -> tuple[Tensor, Tensor]:
    """The best scores [R, k] of rows that are not normalised again, and their classes."""
    outputs = _allocate(rows, class_weight, k)
    tensors = rows.contiguous(), class_weight.contiguous(), *outputs
    launcher("ranking", backend).forward(tensors, k, dtype)
    return outputs
