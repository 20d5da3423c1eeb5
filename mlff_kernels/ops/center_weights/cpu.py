"""Launches csrc/cpu/center_weights.h."""

import torch
from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, Arguments, address
from .op import Gradients, Inputs


def _arguments(inputs: Inputs) -> Arguments:
    features, center = inputs
    d = center.shape[0]
    return {
        "rows": features.numel() // d,
        "d": d,
        "features": features.data_ptr(),
        "features_dtype": DTYPE_CODES[features.dtype],
        "center": address(center),
        "center_dtype": DTYPE_CODES[center.dtype],
        "threads": torch.get_num_threads(),
    }


def forward(inputs: Inputs, weights: Tensor) -> None:
    native.cpu.center_weights_forward(_arguments(inputs) | {"weights": weights.data_ptr()})


def backward(inputs: Inputs, grad: Tensor, gradients: Gradients) -> None:
    outputs = {
        "grad_weights": grad.data_ptr(),
        "grad_features": address(gradients.features),
        "grad_center": address(gradients.center),
    }
    native.cpu.center_weights_backward(_arguments(inputs) | outputs)
