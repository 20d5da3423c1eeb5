"""The device to compute on, and what suits it."""

import torch

from .errors import MlffError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MlffError(f"device: cannot use {name!r}: {error}") from error
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 natively. Emulation is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(
        device.type == "cpu"
        and torch.cpu.get_capabilities().get("avx512_bf16")
        # Either library can be told to use older instructions than the processor has.
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def fast_precision(device: torch.device) -> str:
    if has_bfloat16(device):
        return "bfloat16"
    return "float16" if device.type == "cuda" else "float32"


def staged(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """In pinned memory if they are for a GPU: a copy from other memory makes the host wait."""
    return values.pin_memory() if device.type == "cuda" and values.is_cpu else values


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies from the host without waiting for the device."""
    return staged(values, device).to(device, non_blocking=True)
