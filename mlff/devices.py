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


def fast_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "bfloat16" if native else "float32"
