"""The raw operators: they allocate outputs and call a back end, and know nothing of autograd.

A back end is a module with `forward` and `backward`. It gets contiguous tensors, and fills every
output that is not None. Class weights have any float dtype and are multiplied in `dtype`; all else
is float32, or float64 if they are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..checks import check_result, check_scoring
from ..dispatch import launcher, raw_operator
from ..layout import empty_dense
from .checks import check_label_values

BACKENDS = ("cpu", "triton", "reference")
Outputs = tuple[Tensor | None, ...]


def _check_forward(rows: Tensor, class_weight: Tensor, labels: Tensor, *options: Any) -> None:
    dtype, backend = options[-2:]
    check_scoring(rows, class_weight, dtype, backend, BACKENDS)
    check_result("labels", labels, rows, rows.shape[:1], torch.int64)


def _allocate_forward(rows: Tensor, class_weight: Tensor, *_: Any) -> Outputs:
    count, classes = rows.shape[0], class_weight.shape[0]
    return rows.new_empty(count), rows.new_empty(classes), rows.new_empty(count)


@raw_operator(
    "class_scores_forward(Tensor rows, Tensor class_weight, Tensor labels, float scale,"
    " int ignore_index, ScalarType dtype, str backend) -> (Tensor, Tensor, Tensor)",
    _check_forward,
    _allocate_forward,
)
def forward(
    rows: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    scale: float,
    ignore_index: int,
    dtype: torch.dtype,
    backend: str,
) -> Outputs:
    """The other classes' log-sum-exp [R], 1 / |class weight| [C], and the target's score [R]."""
    check_label_values(labels, class_weight.shape[0], ignore_index)
    outputs = _allocate_forward(rows, class_weight)
    inputs = rows.contiguous(), class_weight.contiguous(), labels.contiguous()
    launcher("margin", backend).forward((*inputs, *outputs), scale, ignore_index, dtype)
    return outputs


def _check_backward(rows: Tensor, class_weight: Tensor, labels: Tensor, *rest: Any) -> None:
    _check_forward(rows, class_weight, labels, *rest)
    for name, value in zip(("lse", "inverse_norms", "grad_target", "grad_lse"), rest, strict=False):
        check_result(
            name, value, rows, (class_weight if name == "inverse_norms" else rows).shape[:1]
        )


def _allocate_backward(rows: Tensor, class_weight: Tensor, *rest: Any) -> Outputs:
    needs = rest[-4]
    return empty_dense(rows) if needs[0] else None, empty_dense(class_weight) if needs[1] else None


@raw_operator(
    "class_scores_backward(Tensor rows, Tensor class_weight, Tensor labels, Tensor lse,"
    " Tensor inverse_norms, Tensor grad_target, Tensor grad_lse, bool[2] needs, float scale,"
    " ScalarType dtype, str backend) -> (Tensor, Tensor)",
    _check_backward,
    _allocate_backward,
)
def backward(*arguments: Any) -> Outputs:
    """Those gradients of the rows and the class weights that `needs` asks for."""
    *tensors, _needs, scale, dtype, backend = arguments
    gradients = _allocate_backward(*arguments)
    inputs: Sequence[Tensor] = [tensor.contiguous() for tensor in tensors]
    launcher("margin", backend).backward((*inputs, *gradients), scale, dtype)
    return gradients
