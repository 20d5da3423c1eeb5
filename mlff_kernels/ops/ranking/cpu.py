"""Launches csrc/cpu/ranking.h, which takes the tensors in the raw operator's order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import native
from ...native import run_on_cpu
from ..margin.cpu import sizes


def forward(tensors: Sequence[Tensor], k: int, dtype: torch.dtype) -> None:
    run_on_cpu(native.cpu.top_classes, tensors, (*sizes(tensors, dtype), k))
