"""Launches csrc/cpu/subspace_fuse.h."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import native
from ... import torch_internals as internals
from ...native import Arguments, address
from ..layout import block_size, blocks
from ..library_product import multiply_into
from ..repeats import is_plain_backward
from .op import Gradients, Inputs, Needs, Saved, differentiate, native_arguments, native_gradients

# Dtypes whose products are left to PyTorch, because it runs them on AMX, which our tiles lack.
LIBRARY_DTYPES = {torch.bfloat16} if torch.cpu.get_capabilities().get("amx_bf16") else set()


def forward(inputs: Inputs, saved: Saved, fused: Tensor) -> None:
    if fused.dtype in LIBRARY_DTYPES:
        _forward_by_library(inputs, saved.projected, fused)
    else:
        _launch_forward(native_arguments(inputs, saved.projected, fused.dtype), fused)


def _launch_forward(arguments: Arguments, fused: Tensor) -> None:
    arguments["fused"], arguments["threads"] = fused.data_ptr(), torch.get_num_threads()
    native.cpu.fusion_forward(arguments)


def _forward_by_library(inputs: Inputs, projected: Tensor | None, fused: Tensor) -> None:
    (n, d), width, dtype = inputs.features.shape[-2:], fused.shape[-1], fused.dtype
    features, weight = inputs.features.view(-1, n, d), inputs.weight.to(dtype)
    step = block_size(fused, n * width) if projected is None else len(features)
    for block in blocks(len(features), step):
        part = features[block]
        product = fused.new_empty((len(part), n, width)) if projected is None else projected
        multiply_into(product.view(-1, width), part.view(-1, d).to(dtype), weight)
        arguments = native_arguments(inputs._replace(features=part), product, dtype)
        _launch_forward(arguments | {"features": None}, fused.view(-1, width)[block])


def backward(inputs: Inputs, saved: Saved, grad: Tensor, gradients: Gradients) -> None:
    arguments = native_arguments(inputs, saved.projected, grad.dtype)
    arguments["threads"] = torch.get_num_threads()
    if grad.dtype not in LIBRARY_DTYPES:
        native.cpu.fusion_backward(arguments | native_gradients(grad, gradients))
        return
    d, width = inputs.weight.shape
    features = inputs.features.view(-1, d)
    grad_projected = grad.new_empty((len(features), width))
    arguments |= native_gradients(grad, Gradients(None, None, gradients.centers))
    native.cpu.fusion_backward(arguments | {"grad_projected": grad_projected.data_ptr()})
    if gradients.features is not None:
        weight = inputs.weight.to(grad.dtype)
        multiply_into(gradients.features.view(-1, d), grad_projected, weight.T)
    if gradients.weight is not None:
        multiply_into(gradients.weight, features.to(grad.dtype).T, grad_projected)


class Repeat(NamedTuple):
    """A kind of call that has been checked; see repeats.py."""

    arguments: Arguments  # the addresses in it are replaced
    dtype: torch.dtype
    fused_shape: tuple[int, ...]
    projected_shape: tuple[int, ...]
    overwrites: bool  # whether the features' gradient fits the projection's memory


def repeater(inputs: Inputs, dtype: torch.dtype, trains: bool) -> Callable[..., Tensor] | None:
    if dtype in LIBRARY_DTYPES:
        return None
    features, width = inputs.features, inputs.weight.shape[1]
    arguments = native_arguments(inputs, None, dtype)
    arguments |= {"grad_projected": None, "threads": torch.get_num_threads()}
    overwrites = features.dtype is dtype and features.shape[-1] == width
    shapes = (*features.shape[:-2], width), (*features.shape[:-1], width)
    call = Repeat(arguments, dtype, *shapes, overwrites)
    return functools.partial(RepeatedFusion.apply if trains else _repeat_forward, call)


def _repeat_forward(
    call: Repeat, features: Tensor, weight: Tensor, centers: Tensor, projected: Tensor | None = None
) -> Tensor:
    fused = features.new_empty(call.fused_shape, dtype=call.dtype)
    native.cpu.fusion_forward(
        {
            **call.arguments,
            "features": features.data_ptr(),
            "weight": weight.data_ptr(),
            "centers": centers.data_ptr(),
            "projected": address(projected),
            "fused": fused.data_ptr(),
        }
    )
    return fused


class RepeatedFusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Repeat, features: Tensor, weight: Tensor, centers: Tensor
    ) -> Tensor:
        if call.overwrites:
            projected = torch.empty_like(features)  # which is quicker
        else:
            projected = features.new_empty(call.projected_shape, dtype=call.dtype)
        ctx.save_for_backward(features, weight, centers, projected)
        ctx.call = call
        return _repeat_forward(call, features, weight, centers, projected)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, centers, projected = saved = ctx.saved_tensors
        call, needs, grad = ctx.call, ctx.needs_input_grad, grads[0]
        if not is_plain_backward(grad, saved):
            inputs, kept = Inputs(features, weight, centers), Saved(projected, None, None)
            return None, *differentiate(inputs, kept, grad, Needs(*needs[1:]), "cpu")
        grad, grad_features = grad.contiguous(), None
        if needs[1]:
            reuses = call.overwrites and not internals.retains_graph()
            grad_features = projected if reuses else torch.empty_like(features)
        grad_weight = torch.empty_like(weight) if needs[2] else None
        grad_centers = torch.empty_like(centers) if needs[3] else None
        native.cpu.fusion_backward(
            {
                **call.arguments,
                "features": features.data_ptr(),
                "weight": weight.data_ptr(),
                "centers": centers.data_ptr(),
                "projected": projected.data_ptr(),
                "grad_fused": grad.data_ptr(),
                "grad_features": address(grad_features),
                "grad_weight": address(grad_weight),
                "grad_centers": address(grad_centers),
            }
        )
        return None, grad_features, grad_weight, grad_centers
