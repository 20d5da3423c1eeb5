"""Argument checks. Every error names the argument, what came and what was expected."""

import torch
from torch import Tensor

MAX_CLASSES = 2**31 - 1
LABEL_DTYPES = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8
CONVERTIBLE = torch.float32, torch.bfloat16, torch.float16


def autocast_dtype(features: Tensor) -> torch.dtype | None:
    """The dtype that autocast would give a matrix product of these features, if it is on."""
    kind = "cpu" if features.is_cpu else features.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind) or features.dtype is torch.float64:
        return None
    return torch.get_autocast_dtype(kind)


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


def shape_error(name: str, value: Tensor, expected: str) -> ValueError:
    return ValueError(f"{name}: got shape {list(value.shape)}, expected {expected}")


def check_operands(features: Tensor, mixed: bool, **others: Tensor | None) -> None:
    """All have the features' device and dtype or, if `mixed`, any that autocast would cast."""
    check_floating("features", features)
    device, dtype = features.device, features.dtype
    for name, value in others.items():
        if value is None:
            continue
        check_device(name, value, device)
        if value.dtype is not dtype and not (
            mixed and value.dtype in CONVERTIBLE and dtype in CONVERTIBLE
        ):
            check_floating(name, value)
            raise TypeError(f"{name}: got dtype {value.dtype}, expected {dtype}, as features has")


def check_center(name: str, center: Tensor, features: Tensor) -> None:
    check_tensor(name, center)
    if center.ndim != 1 or center.shape[0] != features.shape[-1]:
        raise shape_error(name, center, f"[d] = [{features.shape[-1]}]")


def check_scored(
    features: Tensor, center: Tensor | None, class_weight: Tensor, mixed: bool
) -> None:
    """What is scored against classes."""
    check_tensor("class_weight", class_weight)
    rank, layout = (2, "[B, d]") if center is None else (3, "[B, n+1, d]")
    if features.ndim != rank:
        raise shape_error("features", features, layout)
    d = features.shape[-1]
    if class_weight.ndim != 2 or class_weight.shape[1] != d:
        raise shape_error("class_weight", class_weight, f"[C, d] = [C, {d}]")
    if not 0 < class_weight.shape[0] <= MAX_CLASSES:
        raise shape_error("class_weight", class_weight, f"1 to {MAX_CLASSES} classes")
    if center is not None:
        check_center("decision_center", center, features)
    check_operands(features, mixed, class_weight=class_weight, decision_center=center)


def check_labels(labels: Tensor, features: Tensor) -> None:
    check_tensor("labels", labels)
    if labels.ndim != 1 or labels.shape[0] != features.shape[0]:
        raise shape_error("labels", labels, f"[B] = [{features.shape[0]}]")
    if labels.dtype not in LABEL_DTYPES:
        raise TypeError(f"labels: got dtype {labels.dtype}, expected an integer dtype")
    check_device("labels", labels, features.device)


def names_no_class(labels: Tensor, classes: int, ignore_index: int) -> Tensor:
    return ((labels < 0) | (labels >= classes)) & (labels != ignore_index)


def check_label_values(labels: Tensor, classes: int, ignore_index: int) -> None:
    """On the CPU only: elsewhere reading them would stall the device, and the loss is NaN."""
    if not labels.is_cpu or not labels.numel():
        return
    lowest, highest = labels.aminmax()  # which mostly settles it, in one operator and not six
    if int(lowest) >= 0 and int(highest) < classes:
        return
    if len(bad := labels[names_no_class(labels, classes, ignore_index)]):
        raise IndexError(
            f"labels: got {int(bad[0])}, expected 0 to {classes - 1} or ignore_index, "
            f"{ignore_index}"
        )


def check_exactly(
    name: str, value: Tensor | None, features: Tensor, shape: tuple[int, ...], dtype: torch.dtype
) -> None:
    """Checks a tensor that only a raw operator is handed, such as a result of the forward pass."""
    if value is None:
        return
    if value.shape != shape:
        raise shape_error(name, value, str(list(shape)))
    check_device(name, value, features.device)
    if value.dtype is not dtype:
        raise TypeError(f"{name}: got dtype {value.dtype}, expected {dtype}")
