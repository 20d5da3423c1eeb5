"""Launches csrc/cuda/fusion.cu."""

import importlib
from collections.abc import Callable

import torch
from torch import Tensor

from ...native import addresses
from .. import gpu
from .common import describe

module = importlib.import_module("mlff_kernels._cuda")


def _launch(
    kernel: Callable[..., int],
    features: Tensor,
    weight: Tensor,
    centers: Tensor,
    *rest: Tensor | None,
) -> None:
    device = features.get_device()
    call = (
        addresses((features, weight, centers, *rest)),
        describe(features, weight, centers),
        device,
        gpu.current_stream(device),
        gpu.allows_tf32(features.dtype),
    )
    workspace = features.new_empty(kernel(*call, 0), dtype=torch.uint8)
    with gpu.on_device(device):
        kernel(*call, workspace.data_ptr())


def forward(features: Tensor, weight: Tensor, centers: Tensor, *outputs: Tensor | None) -> None:
    _launch(module.fusion_forward, features, weight, centers, *outputs)


def backward(features: Tensor, weight: Tensor, centers: Tensor, *rest: Tensor | None) -> None:
    _launch(module.fusion_backward, features, weight, centers, *rest, None)
