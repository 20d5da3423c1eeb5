"""The options that the losses and their references share, once they have been checked."""

from numbers import Integral, Real
from typing import NamedTuple

import torch
from torch import Tensor

from .checks import check_device, check_floating, check_tensor, shape_error
from .margins import Margin, Term, as_term

# In the order of Reduction in csrc/common/margin_loss_call.h.
REDUCTIONS = ("none", "sum", "mean")


class LossOptions(NamedTuple):
    scale: Term
    margin: Margin
    weight: Tensor | None
    label_smoothing: float
    reduction: str
    ignore_index: int


def loss_options(
    scale: object,
    margin: Margin,
    weight: Tensor | None,
    label_smoothing: float,
    reduction: str,
    ignore_index: int,
) -> LossOptions:
    """Checks what does not depend on a batch."""
    scale = as_term("scale", scale)
    if isinstance(scale, Tensor):
        if scale.ndim > 1 or scale.numel() != 1:
            raise shape_error("scale", scale, "a single value")
        scale = scale.reshape(())
    elif scale <= 0:
        raise ValueError(f"scale: got {scale}, expected a positive number")
    if weight is not None:
        check_tensor("weight", weight)
        check_floating("weight", weight)
        if weight.requires_grad and torch.is_grad_enabled():
            raise ValueError("weight: the classes' loss weights get no gradient; detach them")
    if not isinstance(label_smoothing, (float, int, Real)) or not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing: got {label_smoothing!r}, expected a number from 0 to 1")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction: got {reduction!r}, expected 'mean', 'sum' or 'none'")
    if not isinstance(ignore_index, (int, Integral)):
        raise TypeError(f"ignore_index: got {type(ignore_index).__name__}, expected an integer")
    if not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index: got {ignore_index}, expected one that fits 64 bits")
    return LossOptions(scale, margin, weight, float(label_smoothing), reduction, int(ignore_index))


def check_terms(options: LossOptions, features: Tensor) -> bool:
    """Checks a scale or margin that is a tensor against the batch. Returns whether there is one."""
    found, margin = False, options.margin
    for name, term in (
        ("scale", options.scale),
        ("margin", margin.multiplier),
        ("margin", margin.angle),
        ("margin", margin.shift),
    ):
        if isinstance(term, (float, int)):
            continue
        found = True
        check_tensor(name, term)
        check_floating(name, term)
        if term.ndim > 1 or (term.ndim and term.shape[0] not in (1, features.shape[0])):
            raise shape_error(name, term, f"a single value, or [B] = [{features.shape[0]}]")
        if term.ndim or not term.is_cpu:  # PyTorch lets a CPU scalar meet any device
            check_device(name, term, features.device)
    return found


def check_loss_weight(weight: Tensor, classes: int, features: Tensor) -> None:
    if weight.ndim != 1 or weight.shape[0] != classes:
        raise shape_error("weight", weight, f"[C] = [{classes}]")
    check_device("weight", weight, features.device)
