"""Launches csrc/cuda/fusion.cu, which takes all tensors in one dtype."""

import importlib
from collections.abc import Callable

import torch
from torch import Tensor

from ... import torch_internals as internals
from ...native import Arguments
from .. import gpu
from .op import Gradients, Inputs, Saved, native_arguments, native_gradients

module = importlib.import_module("mlff_kernels._cuda")


def _launch(
    kernel: Callable[[Arguments], int],
    inputs: Inputs,
    saved: Saved,
    dtype: torch.dtype,
    outputs: Arguments,
) -> None:
    inputs = Inputs(*saved.operands(inputs), inputs.centers.to(dtype))
    device = inputs.features.get_device()
    arguments = native_arguments(inputs, saved.projected, dtype) | outputs
    arguments |= {
        "device": device,
        "stream": internals.current_stream(device),
        "tf32": gpu.allows_tf32(dtype),
        "workspace": 0,  # asks for its size
    }
    workspace = inputs.features.new_empty(kernel(arguments), dtype=torch.uint8)
    arguments["workspace"] = workspace.data_ptr()
    with gpu.on_device(device):
        kernel(arguments)


def forward(inputs: Inputs, saved: Saved, fused: Tensor) -> None:
    saved.fill_copies(inputs)
    _launch(module.fusion_forward, inputs, saved, fused.dtype, {"fused": fused.data_ptr()})


def backward(inputs: Inputs, saved: Saved, grad: Tensor, gradients: Gradients) -> None:
    dtype = grad.dtype
    narrow = Gradients(
        *(
            x if x is None or x.dtype is dtype else torch.empty_like(x, dtype=dtype)
            for x in gradients
        )
    )
    _launch(module.fusion_backward, inputs, saved, dtype, native_gradients(grad, narrow))
    for gradient, found in zip(gradients, narrow, strict=True):
        if gradient is not None and found is not None and found is not gradient:
            gradient.copy_(found)
