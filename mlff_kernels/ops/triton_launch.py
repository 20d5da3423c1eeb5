"""Launches a Triton kernel. Tilings are picked by ops/choosing.py.

`triton.autotune` would not do: it checks no result, keeps one call's arguments on the kernel,
which threads then share, and would time kernels during graph capture or in deterministic mode.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.compiler import CompiledKernel

from .. import torch_internals as internals
from . import gpu

Tiling = dict[str, int]  # a kernel's tile sizes, with num_warps and num_stages
PROGRAMS = 256  # about two for each multiprocessor of a large GPU
ALIGNMENT = 16  # Triton compiles a kernel again for an address that is no multiple of it
MAX_KINDS = 4096
# Unless it is told that it may use every register, ptxas spills a few to gain occupancy. Triton
# 3.9 warns unless it is told whether to fuse multiplications with additions.
OPTIONS = {"maxnreg": 255, "enable_fp_fusion": True}


class _Compiled(NamedTuple):
    run: Callable[..., None]
    in_order: Callable[[dict[str, Any]], tuple[Any, ...]]


_compiled: dict[tuple[object, ...], _Compiled] = {}


def precision(dtype: torch.dtype) -> str:
    """Triton's input_precision. Three TF32 products give float32's accuracy on tensor cores."""
    return "tf32x3" if dtype is torch.float32 and not gpu.allows_tf32(dtype) else "tf32"


def launch(kernel: Any, like: Tensor, programs: int, /, **arguments: Any) -> None:
    """Runs on `like`'s device, on a one-dimensional grid, which has room for 2³¹ programs.

    Triton's search for the compiled kernel takes longer than a small kernel runs. So a launch that
    is like an earlier one goes straight to what that one found.
    """
    device = like.get_device()
    kind: list[object] = [kernel.fn, device, programs]
    values = arguments.copy()
    for name, value in arguments.items():
        if type(value) is int or value is None:
            kind.append(value)
        elif isinstance(value, Tensor):
            values[name] = address = value.data_ptr()
            kind += value.dtype, address % ALIGNMENT
        else:
            kind.append(float if type(value) is float else value)
    with gpu.on_device(device):
        if known := _compiled.get(key := tuple(kind)):
            known.run(*known.in_order(values), stream=internals.current_stream(device))
            return
        compiled = kernel.run(grid=(programs,), warmup=False, **OPTIONS | arguments)
    if isinstance(compiled, CompiledKernel):  # the interpreter has none
        if len(_compiled) >= MAX_KINDS:
            _compiled.clear()
        _compiled[key] = _Compiled(compiled[programs, 1, 1], itemgetter(*kernel.arg_names))
