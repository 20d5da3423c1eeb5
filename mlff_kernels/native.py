"""The compiled modules, and how tensors are described to them."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import NoReturn

# torch comes first, so that _cpu binds to the OpenMP runtime that torch has loaded.
import torch
from torch import Tensor

cpu = importlib.import_module("mlff_kernels._cpu")

# The numbering is shared with Dtype in csrc/common/basics.h.
DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.float64: 3}

if _name := os.environ.get("MLFF_CPU_ISA"):
    try:
        cpu.use_instruction_set(_name.lower())
    except ValueError as error:
        raise ValueError(f"MLFF_CPU_ISA: {error}") from None


def addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    """Where each tensor's values start, with 0 for None."""
    return [0 if tensor is None else tensor.data_ptr() or _refuse(tensor) for tensor in tensors]


def _refuse(tensor: Tensor) -> NoReturn:
    raise ValueError(f"got a tensor of shape {list(tensor.shape)} whose storage has been freed")


def run_on_cpu(
    kernel: Callable[..., None], tensors: Sequence[Tensor | None], *rest: object
) -> None:
    kernel(addresses(tensors), *rest, torch.get_num_threads())
