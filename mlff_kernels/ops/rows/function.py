"""Autograd for the rows operator."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import reference
from ..dispatch import backward_needs_reference, is_traced, reference_gradients
from . import cpu


def eager(weights_only: bool, features: Tensor, center: Tensor | None = None) -> Tensor:
    if weights_only and center is not None:
        return reference.center_weights(reference.widen(features), center)
    return reference.scored_rows(features, center)


class Rows(torch.autograd.Function):
    """Keeps only its inputs: the backward pass reads them anyway."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, center: Tensor | None, weights_only: bool) -> Tensor:
        ctx.save_for_backward(features, center)
        ctx.weights_only = weights_only
        return cpu.forward(features, center, weights_only)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        features, center = ctx.saved_tensors
        needs = ctx.needs_input_grad[:2]
        if is_traced() or backward_needs_reference(*grads):
            function = partial(eager, ctx.weights_only)
            found = reference_gradients(function, (features, center), needs, grads)
        else:
            found = cpu.backward(features, center, grads[0], needs, ctx.weights_only)
        return *found, None
