"""Launches a Triton kernel. Tilings are picked by ops/choosing.py.

`triton.autotune` would not do: it checks no result, keeps one call's arguments on the kernel,
which threads then share, and would time kernels during graph capture or in deterministic mode.
"""

from typing import Any

import torch
from torch import Tensor

from . import gpu

Tiling = dict[str, int]  # a kernel's tile sizes, with num_warps and num_stages
PROGRAMS = 256  # about two for each multiprocessor of a large GPU


def precision(dtype: torch.dtype) -> str:
    """Triton's input_precision. Three TF32 products give float32's accuracy on tensor cores."""
    return "tf32x3" if dtype is torch.float32 and not gpu.allows_tf32(dtype) else "tf32"


def launch(kernel: Any, like: Tensor, programs: int, /, **arguments: Any) -> None:
    """Runs on `like`'s device, on a one-dimensional grid, which has room for 2³¹ programs."""
    with gpu.on_device(like.get_device()):
        # Unless it is told that it may use every register, ptxas spills a few to gain occupancy.
        kernel.run(grid=(programs,), warmup=False, maxnreg=255, **arguments)
