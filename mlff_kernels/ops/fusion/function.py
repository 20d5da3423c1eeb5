"""Autograd for subspace_fuse."""

from typing import Any

import torch
from torch import Tensor

from ... import reference
from ..dispatch import backward_needs_reference, reference_gradients
from . import raw


class SubspaceFuse(torch.autograd.Function):
    """Keeps the projection for the backward pass: a step then costs three products, not four."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, centers: Tensor, backend: str
    ) -> Tensor:
        fused, projected = raw.forward(features, weight, centers, True, backend)
        ctx.save_for_backward(features, weight, centers, projected)
        ctx.backend = backend
        return fused

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, centers, projected = ctx.saved_tensors
        needs = ctx.needs_input_grad[:3]
        if backward_needs_reference(*grads):
            inputs = features, weight, centers
            return *reference_gradients(reference.subspace_fuse, inputs, needs, grads), None
        found = raw.backward(features, weight, centers, projected, grads[0], needs, ctx.backend)
        return *found, None
