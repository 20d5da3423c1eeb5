"""A short way for calls on the CPU that are like an earlier one.

A small call spends most of its time in Python. But a training loop repeats a few kinds of call, so
the first of each kind is checked in full, and leaves a function that only allocates and launches.
"""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import torch_internals as internals
from .dispatch import PLAIN_TYPES
from .layout import all_dense

MAX_KINDS = 256

KNOWN: dict[Hashable, Callable[..., Tensor]] = {}


def kind_of(options: Hashable, *tensors: Tensor | None) -> Hashable:
    """All that a call's checks and launch depend on, or None if it has to go the long way."""
    if is_dynamo_compiling() or internals.is_observed():
        return None
    cast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    kind = [options, cast, torch.is_grad_enabled(), torch.get_num_threads()]
    try:
        for x in tensors:
            if x is None:
                kind.append(None)
            elif type(x) in PLAIN_TYPES and x.is_cpu and x.is_contiguous():
                kind += x.shape, x.dtype, x.requires_grad
            else:
                return None
    except RuntimeError:  # a sparse or nested tensor, which the checks will name
        return None
    return tuple(kind)


def remember(kind: Hashable, repeat: Callable[..., Tensor]) -> Callable[..., Tensor]:
    if len(KNOWN) >= MAX_KINDS:
        KNOWN.clear()
    KNOWN[kind] = repeat
    return repeat


def is_plain_backward(grad: Tensor, saved: tuple[Tensor | None, ...]) -> bool:
    """Whether a backward pass can go the short way too."""
    if torch.is_grad_enabled() or is_dynamo_compiling() or internals.is_observed():
        return False
    return type(grad) is Tensor and not internals.is_virtual(grad) and all_dense(*saved)
