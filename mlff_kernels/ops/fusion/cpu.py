"""Launches csrc/cpu/fusion.h."""

import torch
from torch import Tensor

from ... import native
from ...native import run_on_cpu
from .common import describe, library_gradients

# Dtypes whose products are left to PyTorch, because it runs them on AMX, which our tiles lack.
LIBRARY_DTYPES = {torch.bfloat16} if torch.cpu.get_capabilities().get("amx_bf16") else set()
LIBRARY_CHUNK = 1 << 21  # values of the projection that inference then holds at once


def forward(
    features: Tensor, weight: Tensor, centers: Tensor, fused: Tensor, projected: Tensor | None
) -> None:
    if features.dtype not in LIBRARY_DTYPES:
        tensors = features, weight, centers, fused, projected
        run_on_cpu(native.cpu.fusion_forward, tensors, describe(features, weight, centers))
        return
    (n, d), width = features.shape[-2:], weight.shape[1]
    features, fused = features.view(-1, n, d), fused.view(-1, width)
    step = max(1, LIBRARY_CHUNK // (n * width)) if projected is None else len(features)
    out = None if projected is None else projected.view(-1, width)
    for part, fused_part in zip(features.split(step), fused.split(step), strict=True):
        product = torch.mm(part.view(-1, d), weight, out=out)
        inputs = None, weight, centers, fused_part, product
        run_on_cpu(native.cpu.fusion_forward, inputs, describe(part, weight, centers))


def backward(
    features: Tensor,
    weight: Tensor,
    centers: Tensor,
    projected: Tensor,
    grad: Tensor,
    grad_features: Tensor | None,
    grad_weight: Tensor | None,
    grad_centers: Tensor | None,
) -> None:
    grad_projected = torch.empty_like(projected) if features.dtype in LIBRARY_DTYPES else None
    products = (grad_features, grad_weight) if grad_projected is None else (None, None)
    tensors = features, weight, centers, projected, grad, *products, grad_centers, grad_projected
    run_on_cpu(native.cpu.fusion_backward, tensors, describe(features, weight, centers))
    if grad_projected is not None:
        library_gradients(features, weight, grad_projected, grad_features, grad_weight)
