"""Every private name of PyTorch that this package uses.

Each has a stand-in that is right but slower. Where there can be none, `INTACT` is false if the name
is gone, and every operator then runs its reference.
"""

import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

MISSING: list[str] = []  # names that have no stand-in


def _find(path: str, stand_in: Callable[..., Any] | None = None) -> Any:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        if stand_in is None:
            MISSING.append(f"torch.{path}")
        return stand_in or (lambda *_: False)


_functorch_is_active = _find("_C._are_functorch_transforms_active")
_is_legacy_batched = _find("_C._functorch.is_legacy_batchedtensor")
_is_lazy_zero = _find("Tensor._is_zerotensor")
_find("autograd.forward_ad._current_level")  # a variable, so it is read where it is used
_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")
INTACT = not MISSING

dispatch_modes: Callable[[], int] = _find("_C._len_torch_dispatch_stack", lambda: 1)
is_profiling: Callable[[], bool] = _find("_C._autograd._profiler_enabled", lambda: True)
is_jit_tracing: Callable[[], bool] = _find("_C._is_tracing", torch.jit.is_tracing)
# In a backward pass: whether its graph is retained, and so its saved tensors may be read again.
retains_graph: Callable[[], bool] = _find(
    "_C._autograd._get_current_graph_task_keep_graph", lambda: True
)
_graph_task = _find("_C._current_graph_task_id", lambda: -1)
# The public way builds an object first, which takes several microseconds.
current_stream: Callable[[int], int] = _find(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)

if MISSING:
    warnings.warn(
        f"PyTorch {torch.__version__} has no {', '.join(MISSING)}, so mlff_kernels runs its "
        "reference operators, which are slower and need more memory",
        stacklevel=2,
    )


def is_transforming() -> bool:
    """Whether torch.func or forward-mode AD is at work."""
    return _functorch_is_active() or forward_ad._current_level >= 0


def is_observed() -> bool:
    """Whether a transform, a dispatch mode or a tracer is at work, or might be."""
    return (
        not INTACT
        or _functorch_is_active()
        or forward_ad._current_level >= 0
        or dispatch_modes() > 0
        or is_jit_tracing()
    )


def is_exporting() -> bool:
    # PyTorch 2.11 traces torch.compiler.is_exporting() as always true.
    if _HAS_EXPORT_FLAG:
        return torch.compiler._is_exporting_flag  # type: ignore[attr-defined]
    return torch.compiler.is_exporting()


def is_virtual(grad: Tensor) -> bool:
    """Whether autograd sent a batch of gradients, or a zero that has no memory."""
    return _is_legacy_batched(grad) or _is_lazy_zero(grad)


def is_recomputing() -> bool:
    """Whether a forward pass runs inside a backward one, as under activation checkpointing."""
    return not is_dynamo_compiling() and _graph_task() != -1
