"""Launches csrc/cpu/rows.h, which takes the tensors in the raw operators' order."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, run_on_cpu


def _sizes(tensors: Sequence[Any], weights_only: bool) -> tuple[int, ...]:
    features, center = tensors[:2]
    d = features.shape[-1]
    levels = 1 if weights_only or center is None else features.shape[-2]
    dtypes = DTYPE_CODES[features.dtype], 0 if center is None else DTYPE_CODES[center.dtype]
    return features.numel() // (levels * d), levels, d, *dtypes, weights_only


def forward(tensors: Sequence[Tensor | None], weights_only: bool) -> None:
    run_on_cpu(native.cpu.rows_forward, tensors, _sizes(tensors, weights_only))


def backward(tensors: Sequence[Tensor | None], weights_only: bool) -> None:
    run_on_cpu(native.cpu.rows_backward, tensors, _sizes(tensors, weights_only))
