"""Which back ends can serve a device and dtype, and which one a call gets."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import torch
from torch.compiler import is_dynamo_compiling

BACKENDS = ("cpu", "triton", "cuda", "torch", "reference")
GPU_KERNELS = ("triton", "cuda")
GPU_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

HAS_TRITON = importlib.util.find_spec("triton") is not None
HAS_CPU_MODULE = importlib.util.find_spec("mlff_kernels._cpu") is not None
HAS_CUDA_MODULE = importlib.util.find_spec("mlff_kernels._cuda") is not None
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
NOT_BUILT = (
    f"the native kernels are not built in {Path(__file__).parent}; install g++ or clang and "
    "Python's headers (on Debian, apt install g++ python3-dev), then install mlff again, with "
    "pip's --no-cache-dir"
    if sys.platform == "linux"
    else "the native kernels are built only on Linux, which on Windows can be WSL"
)


def _gpu_obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    if device.type != "cuda" or torch.version.hip:
        return "it needs tensors on an NVIDIA GPU"
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    if torch.cuda.get_device_capability(device)[0] < 8:
        return "it needs a GPU of compute capability 8.0 or later"
    return None if dtype in GPU_DTYPES else "it takes float32, float16 and bfloat16"


def _obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why the back end cannot serve such tensors, or None if it can."""
    if backend == "cpu":
        if device.type != "cpu":
            return "it needs tensors on the CPU"
        if dtype not in (*GPU_DTYPES, torch.float64):
            return "it takes float32, float64, float16 and bfloat16"
        if not HAS_CPU_MODULE:
            return NOT_BUILT
    if backend == "triton":
        if not HAS_TRITON:
            return "Triton is not installed"
        if not (INTERPRETING and device.type == "cpu"):
            return _gpu_obstacle(device, dtype)
        if dtype not in (torch.float32, torch.float16):
            return "Triton's interpreter is right only in float32 and float16"
    if backend == "cuda":
        if not HAS_CUDA_MODULE:
            return "nvcc was not found when the package was built" if HAS_CPU_MODULE else NOT_BUILT
        return _gpu_obstacle(device, dtype)
    if backend == "torch" and device.type == "meta":
        return "it needs tensors that hold values"
    return None


def available_backends(
    device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> list[str]:
    """The back ends that can serve tensors of this device and dtype, our kernels first."""
    return [name for name in BACKENDS if _obstacle(name, torch.device(device), dtype) is None]


def check_name(backend: str, offered: tuple[str, ...]) -> None:
    if backend != "auto" and backend not in offered:
        raise ValueError(f"backend: got {backend!r}, expected 'auto' or one of {offered}")


def _choose(
    backend: str, device: torch.device, dtype: torch.dtype, offered: tuple[str, ...]
) -> str:
    if backend == "auto":
        first = next(name for name in offered if _obstacle(name, device, dtype) is None)
        return "auto" if first in GPU_KERNELS else first
    check_name(backend, offered)
    if obstacle := _obstacle(backend, device, dtype):
        raise ValueError(f"backend {backend!r} cannot serve {dtype} on {device}: {obstacle}")
    return backend


_remembered_choice = functools.cache(_choose)


def choose_backend(
    backend: str, device: torch.device, dtype: torch.dtype, offered: tuple[str, ...]
) -> str:
    """Checks a back end that was named, and resolves "auto" among those that an operator offers.

    Where our GPU kernels could serve, "auto" stays: ops/choosing.py tries them on the card.
    """
    if is_dynamo_compiling():  # it warns about cached functions
        return _choose(backend, device, dtype, offered)
    return _remembered_choice(backend, device, dtype, offered)
