"""Launches csrc/cpu/margin.h, which takes the tensors in the raw operators' order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, run_on_cpu


def sizes(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[int, ...]:
    rows, class_weight = tensors[:2]
    return rows.shape[0], *class_weight.shape, DTYPE_CODES[class_weight.dtype], DTYPE_CODES[dtype]


def forward(tensors: Sequence[Tensor], scale: float, ignore_index: int, dtype: torch.dtype) -> None:
    # Labels have been checked, so one that names no class is ignore_index.
    run_on_cpu(native.cpu.scores_forward, tensors, sizes(tensors, dtype), scale)


def backward(tensors: Sequence[Tensor], scale: float, dtype: torch.dtype) -> None:
    run_on_cpu(native.cpu.scores_backward, tensors, sizes(tensors, dtype), scale)
