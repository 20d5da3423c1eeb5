"""Autograd for the rows operator."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import reference
from ..dispatch import backward_needs_reference, reference_gradients
from . import raw


def eager(weights_only: bool, features: Tensor, center: Tensor | None = None) -> Tensor:
    if weights_only and center is not None:
        return reference.center_weights(reference.widen(features), center)
    return reference.scored_rows(features, center)


class Rows(torch.autograd.Function):
    """Keeps only its inputs: the backward pass reads them anyway."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, center: Tensor | None, weights_only: bool, backend: str
    ) -> Tensor:
        ctx.save_for_backward(features, center)
        ctx.options = weights_only, backend
        return raw.forward(features, center, weights_only, backend)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        features, center = ctx.saved_tensors
        weights_only, backend = ctx.options
        needs = ctx.needs_input_grad[:2]
        if backward_needs_reference(*grads):
            function = partial(eager, weights_only)
            found = reference_gradients(function, (features, center), needs, grads)
        else:
            found = raw.backward(features, center, grads[0], needs, weights_only, backend)
        return *found, None, None
