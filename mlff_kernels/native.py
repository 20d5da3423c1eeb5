"""The compiled modules, and how tensors are described to them.

A kernel takes one dict, from which its struct in csrc/common reads each argument by name.
"""

import importlib
import os
from typing import Any

# torch comes first, so that _cpu binds to the OpenMP runtime that torch has loaded.
import torch
from torch import Tensor

from .backends import HAS_CPU_MODULE

# A module that is there and does not load is an error.
cpu: Any = importlib.import_module("mlff_kernels._cpu") if HAS_CPU_MODULE else None

# The numbering is shared with Dtype in csrc/common/basics.h.
DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.float64: 3}
Arguments = dict[str, float | None]

if cpu and (_name := os.environ.get("MLFF_CPU_ISA")):
    try:
        cpu.use_instruction_set(_name.lower())
    except ValueError as error:
        raise ValueError(f"MLFF_CPU_ISA: {error}") from None


def address(tensor: Tensor | None) -> int | None:
    """For a tensor that may be absent. A kernel refuses address 0, that of freed storage."""
    return None if tensor is None else tensor.data_ptr()


def dtype_code(tensor: Tensor | None) -> int:
    return 0 if tensor is None else DTYPE_CODES[tensor.dtype]
