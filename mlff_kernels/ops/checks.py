"""Argument checks. Every error names the argument, what came and what was expected."""

import torch
from torch import Tensor

from ..backends import choose_backend
from .dispatch import autocast_dtype

MOST_CLASSES = 2**31 - 1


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


def _check_parameter(name: str, value: Tensor, features: Tensor) -> None:
    """It has the features' dtype or, under autocast, any that autocast would cast."""
    check_floating("features", features)
    check_floating(name, value)
    if autocast_dtype(features) is None or value.dtype is torch.float64:
        check_like(name, value, features.device, features.dtype)
    else:
        check_device(name, value, features.device)


def check_center(name: str, center: Tensor, features: Tensor) -> None:
    check_tensor(name, center)
    if center.shape != features.shape[-1:]:
        raise shape_error(name, center, f"[d] = [{features.shape[-1]}]")
    _check_parameter(name, center, features)


def check_classifier(features: Tensor, class_weight: Tensor, layout: str) -> None:
    """`layout` names the features' dimensions, such as "[B, d]"."""
    check_tensor("features", features)
    check_tensor("class_weight", class_weight)
    if features.ndim != layout.count(",") + 1:
        raise shape_error("features", features, layout)
    d = features.shape[-1]
    if class_weight.ndim != 2 or class_weight.shape[1] != d:
        raise shape_error("class_weight", class_weight, f"[C, d] = [C, {d}]")
    if not 0 < class_weight.shape[0] <= MOST_CLASSES:
        raise shape_error("class_weight", class_weight, f"1 to {MOST_CLASSES} classes")


def check_scored(features: Tensor, class_weight: Tensor, center: Tensor | None) -> torch.dtype:
    """What is scored against classes. Returns the dtype that the products are to be computed in."""
    check_classifier(features, class_weight, "[B, d]" if center is None else "[B, n+1, d]")
    _check_parameter("class_weight", class_weight, features)
    if center is not None:
        check_center("decision_center", center, features)
    return autocast_dtype(features) or features.dtype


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


def check_scoring(
    rows: Tensor, class_weight: Tensor, dtype: torch.dtype, backend: str, offered: tuple[str, ...]
) -> None:
    """What a raw operator needs to multiply rows by class weights in `dtype`."""
    check_classifier(rows, class_weight, "[R, d]")
    check_launch(backend, offered, rows, class_weight, dtype)
    check_like("rows", rows, rows.device, torch.promote_types(dtype, torch.float32))
    check_floating("class_weight", class_weight)
    converts = dtype is not torch.float64 and class_weight.itemsize in (2, 4)
    check_like("class_weight", class_weight, rows.device, class_weight.dtype if converts else dtype)
