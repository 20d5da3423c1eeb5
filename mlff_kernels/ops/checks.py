"""Argument checks. Every error names the argument, what came and what was expected."""

import torch
from torch import Tensor

from ..backends import choose_backend


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: got {type(value).__name__}, expected a tensor")
    if value.layout is not torch.strided or value.is_nested:
        layout = "a nested tensor" if value.is_nested else f"layout {value.layout}"
        raise TypeError(f"{name}: got {layout}, expected a dense tensor")


def check_floating(name: str, value: Tensor) -> None:
    if not value.dtype.is_floating_point:
        raise TypeError(f"{name}: got dtype {value.dtype}, expected a floating-point dtype")


def check_device(name: str, value: Tensor, device: torch.device) -> None:
    if value.device != device:
        raise ValueError(f"{name}: got device {value.device}, expected {device}, as features has")


def check_like(name: str, value: Tensor, device: torch.device, dtype: torch.dtype) -> None:
    check_device(name, value, device)
    if value.dtype is not dtype:
        raise TypeError(f"{name}: got dtype {value.dtype}, expected {dtype}, as features has")


def shape_error(name: str, value: Tensor, expected: str) -> ValueError:
    return ValueError(f"{name}: got shape {list(value.shape)}, expected {expected}")


def check_result(
    name: str,
    value: Tensor,
    features: Tensor,
    shape: tuple[int, ...],
    dtype: torch.dtype | None = None,
) -> None:
    """Checks a result of the forward pass, or its gradient, that a raw backward is handed."""
    if value.shape != shape:
        raise shape_error(name, value, str(list(shape)))
    check_like(name, value, features.device, dtype or features.dtype)


def check_launch(
    backend: str, offered: tuple[str, ...], features: Tensor, weight: Tensor, dtype: torch.dtype
) -> None:
    """What a raw operator needs beyond what its public function accepts."""
    if choose_backend(backend, features.device, dtype, offered) != backend:
        raise ValueError("backend: got 'auto', expected the name of a back end")
    if backend == "reference" or not (features.numel() and weight.numel()):
        raise ValueError("a raw operator takes neither the reference back end nor empty inputs")
