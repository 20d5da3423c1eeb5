"""Autograd for the losses' one kernel, `reference.class_scores`."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ... import reference
from ...backends import choose_backend
from ..dispatch import backward_needs_reference, needs_reference, reference_gradients
from . import raw
from .checks import check_label_values
from .sharded import sharded_scores


def class_scores(
    rows: Tensor,
    class_weight: Tensor,
    labels: Tensor,
    scale: float,
    ignore_index: int,
    dtype: torch.dtype,
    backend: str,
    group: ProcessGroup | None = None,
) -> tuple[Tensor, Tensor]:
    """`reference.class_scores`, with products in `dtype`, on the back end that suits the call."""
    if group is not None:

        def score(rows: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
            return class_scores(rows, class_weight, labels, scale, ignore_index, dtype, backend)

        return sharded_scores(score, rows, labels, len(class_weight), ignore_index, group)
    backend = choose_backend(backend, rows.device, dtype, raw.BACKENDS)
    transformed = needs_reference(rows, class_weight, labels)
    if backend != "reference" and rows.numel() and not transformed:
        return ClassScores.apply(
            rows, class_weight, labels, float(scale), ignore_index, dtype, backend
        )
    if not (transformed or torch.compiler.is_compiling()):
        check_label_values(labels, class_weight.shape[0], ignore_index)
    return reference.class_scores(rows, class_weight, labels, scale, ignore_index)


class ClassScores(torch.autograd.Function):
    """Keeps a number for each row and each class; the backward pass computes the scores again."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        class_weight: Tensor,
        labels: Tensor,
        scale: float,
        ignore_index: int,
        dtype: torch.dtype,
        backend: str,
    ) -> tuple[Tensor, Tensor]:
        ctx.options = scale, ignore_index, dtype, backend
        lse, inverse_norms, target = raw.forward(rows, class_weight, labels, *ctx.options)
        ctx.save_for_backward(rows, class_weight, labels, lse, inverse_norms)
        return target, lse

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, class_weight, labels, lse, inverse_norms = ctx.saved_tensors
        scale, ignore_index, dtype, backend = ctx.options
        needs = ctx.needs_input_grad[:2]
        if backward_needs_reference(*grads):
            found = reference_gradients(
                lambda x, w: reference.class_scores(x, w, labels, scale, ignore_index),
                (rows, class_weight),
                needs,
                grads,
            )
        else:
            saved = rows, class_weight, labels, lse, inverse_norms
            found = raw.backward(*saved, *grads, needs, scale, dtype, backend)
        return *found, None, None, None, None, None
