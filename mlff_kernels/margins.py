"""The kinds of margin. Each gives the true class the score cos(multiplier·θ + angle) − shift.

A kind is a function from the user's `margin` to those terms, and a line in `KINDS`.
"""

import math
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

Term = float | Tensor  # a tensor has one value, or one for each sample


class Outside:
    """What happens where multiplier·θ + angle leaves [0, π], and the cosine would turn back.

    The numbering is shared with csrc/common/margin_loss_call.h.
    """

    NO_ANGLE: Final = 0  # θ is never formed: the score is cos θ − angle − shift
    UNCHANGED: Final = 1
    CLAMPED: Final = 2  # the sum stops at 0 and π
    LINEAR: Final = 3  # past π, the cosine becomes cos θ − angle·sin(angle)


class Margin(NamedTuple):
    multiplier: Term
    angle: Term
    shift: Term
    outside: int

    def without_angle(self) -> "Margin":
        """For a score that is no cosine, such as DF."""
        return Margin(self.multiplier, self.angle, self.shift, Outside.NO_ANGLE)


def as_term(name: str, value: object) -> Term:
    """A finite number, or a tensor. A tensor's values are not read, which would stall a GPU."""
    if isinstance(value, (float, int)):
        if not -math.inf < value < math.inf:
            raise ValueError(f"{name}: got {value}, expected a finite number")
        return value
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (np.integer, np.floating, np.ndarray)) and not value.ndim:
        # The compiler sees a NumPy scalar as a tensor.
        compiling = is_dynamo_compiling()
        return torch.as_tensor(value).double() if compiling else as_term(name, value.item())
    raise TypeError(f"{name}: got {type(value).__name__}, expected a number or a tensor")


def _as_angle(name: str, value: object) -> Term:
    angle = as_term(name, value)
    if not isinstance(angle, Tensor) and not 0 <= angle < math.pi:
        raise ValueError(f"{name}: got {angle}, expected radians from 0 to π")
    return angle


def additive(margin: object) -> Margin:
    """AM-Softmax and CosFace: cos θ − m."""
    return Margin(1.0, 0.0, as_term("margin", margin), Outside.NO_ANGLE)


def arc(margin: object) -> Margin:
    """ArcFace: cos(θ + m)."""
    return Margin(1.0, _as_angle("margin", margin), 0.0, Outside.LINEAR)


def combined(margin: object) -> Margin:
    """The ArcFace paper's combined margin: cos(m1·θ + m2) − m3."""
    if not isinstance(margin, (tuple, list)) or len(margin) != 3:
        raise TypeError(f"margin: got {margin!r}, expected (m1, m2, m3) for kind 'combined'")
    m1, m2, m3 = as_term("m1", margin[0]), _as_angle("m2", margin[1]), as_term("m3", margin[2])
    if not isinstance(m1, Tensor) and m1 <= 0:
        raise ValueError(f"m1: got {m1}, expected a positive number; 1 leaves θ as it is")
    return Margin(m1, m2, m3, Outside.UNCHANGED)


def adaface(margin: object, quality: Term = 0.0) -> Margin:
    """AdaFace: cos(θ − m·q) − m·q − m, for a quality q from −1 to 1 that `MarginLoss` finds."""
    m = _as_angle("margin", margin)
    share = m * quality
    return Margin(1.0, -share, share + m, Outside.CLAMPED)


KINDS: dict[str, Callable[[Any], Margin]] = {"additive": additive, "arc": arc, "combined": combined}


def margin_of(kind: str, margin: object) -> Margin:
    if kind == "adaface":
        raise ValueError("kind: 'adaface' keeps running statistics, so only MarginLoss has it")
    if not isinstance(kind, str) or kind not in KINDS:
        expected = ", ".join(map(repr, KINDS))
        raise ValueError(f"kind: got {kind!r}, expected {expected} or, in MarginLoss, 'adaface'")
    return KINDS[kind](margin)
