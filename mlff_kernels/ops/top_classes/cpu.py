"""Launches csrc/cpu/top_classes.h."""

import torch
from torch import Tensor

from ... import native
from ...native import DTYPE_CODES, address, dtype_code
from .op import Inputs


def forward(inputs: Inputs, dtype: torch.dtype, scores: Tensor, classes: Tensor) -> None:
    features, center, class_weight = inputs
    (samples, k), (class_count, d) = scores.shape, class_weight.shape
    native.cpu.top_classes(
        {
            "dtype": DTYPE_CODES[dtype],
            "samples": samples,
            "levels": 1 if center is None else features.shape[1],
            "d": d,
            "class_count": class_count,
            "k": k,
            "features": features.data_ptr(),
            "features_dtype": dtype_code(features),
            "center": address(center),
            "center_dtype": dtype_code(center),
            "class_weight": class_weight.data_ptr(),
            "class_weight_dtype": dtype_code(class_weight),
            "scores": scores.data_ptr(),
            "classes": classes.data_ptr(),
            "threads": torch.get_num_threads(),
        }
    )
