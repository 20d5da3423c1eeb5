"""What the losses accept."""

import math

import torch
from torch import Tensor

from ...reference import LossOptions
from ..checks import check_device, check_tensor, shape_error

LABEL_DTYPES = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8


def check_options(
    scale: float, margin: float, kind: str, reduction: str, ignore_index: int
) -> LossOptions:
    for name, value in ("scale", scale), ("margin", margin):
        if not isinstance(value, (int, float)):
            raise TypeError(f"{name}: got {type(value).__name__}, expected a number")
    if not 0 < scale < math.inf:
        raise ValueError(f"scale: got {scale}, expected a positive number")
    if kind not in ("additive", "arc"):
        raise ValueError(f"kind: got {kind!r}, expected 'additive' or 'arc'")
    if kind == "arc" and not 0 <= margin < math.pi:
        raise ValueError(f"margin: got {margin}, expected radians from 0 to π")
    if not -math.inf < margin < math.inf:
        raise ValueError(f"margin: got {margin}, expected a finite number")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction: got {reduction!r}, expected 'mean', 'sum' or 'none'")
    if not isinstance(ignore_index, int):
        raise TypeError(f"ignore_index: got {type(ignore_index).__name__}, expected an integer")
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index: got {ignore_index}, expected one that fits 64 bits")
    return LossOptions(scale, margin, kind, reduction, ignore_index)


def check_label_tensor(labels: Tensor, features: Tensor) -> None:
    check_tensor("labels", labels)
    if labels.shape != features.shape[:1]:
        raise shape_error("labels", labels, f"[B] = [{features.shape[0]}]")
    if labels.dtype not in LABEL_DTYPES:
        raise TypeError(f"labels: got dtype {labels.dtype}, expected an integer dtype")
    check_device("labels", labels, features.device)


def check_label_values(labels: Tensor, classes: int, ignore_index: int) -> None:
    """On the CPU only: elsewhere reading them would stall the device, and the loss is NaN."""
    if not labels.is_cpu:
        return
    values = labels.numpy()  # NumPy's small operations cost less than PyTorch's
    bad = values[((values < 0) | (values >= classes)) & (values != ignore_index)]
    if len(bad):
        raise IndexError(
            f"labels: got {bad[0]}, expected 0 to {classes - 1} or ignore_index, {ignore_index}"
        )
