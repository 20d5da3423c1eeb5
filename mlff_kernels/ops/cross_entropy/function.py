"""Autograd for the losses' last step."""

from typing import Any

import torch
from torch import Tensor

from ... import reference
from ...reference import LossOptions
from ..dispatch import backward_needs_reference, reference_gradients
from . import cpu


class CrossEntropy(torch.autograd.Function):
    """The forward pass finds the slopes too, so the backward pass only has to scale them."""

    @staticmethod
    def forward(
        ctx: Any, target: Tensor, lse: Tensor, labels: Tensor, rows_each: int, options: LossOptions
    ) -> Tensor:
        loss, slopes = cpu.forward(target, lse, labels, rows_each, options)
        ctx.save_for_backward(target, lse, labels, slopes)
        ctx.options = rows_each, options
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        target, lse, labels, slopes = ctx.saved_tensors
        if backward_needs_reference(*grads):
            found = reference_gradients(
                lambda x, y: reference.loss_from_scores(x, y, labels, *ctx.options),
                (target, lse),
                ctx.needs_input_grad[:2],
                grads,
            )
            return *found, None, None, None
        grad = grads[0].repeat_interleave(ctx.options[0]) if grads[0].ndim else grads[0]
        return *(slopes * grad).unbind(), None, None, None
