"""How a call reaches a kernel under PyTorch's autocast, compiler and transforms.

The private PyTorch functions that it relies on are pinned by tests/kernels/test_contract.py.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

LIBRARY = torch.library.Library("mlff", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def raw_operator(
    schema: str, check: Callable[..., None], allocate: Callable[..., Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function as `torch.ops.mlff.NAME`, which has no autograd of its own.

    `check` and `allocate` take the function's arguments; `allocate` makes its outputs, and so is
    the fake implementation. The decorated function expects checked arguments, and goes through
    PyTorch's dispatcher, which costs 5 µs, only when something is watching.
    """

    def register(run: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*args: Any) -> Any:
            check(*args)
            return run(*args)

        name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        LIBRARY.impl(name, checked, "CompositeExplicitAutograd")
        LIBRARY.impl(name, allocate, "Meta")
        operator = getattr(torch.ops.mlff, name).default

        def call(*args: Any) -> Any:
            observed = is_traced() or torch._C._autograd._profiler_enabled()
            return operator(*args) if observed else run(*args)

        return call

    return register


def is_traced() -> bool:
    """Whether the compiler or a dispatch mode has to see each operator that runs."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


@functools.cache
def launcher(operator: str, backend: str) -> ModuleType:
    """An operator's module for one back end, imported on first use: Triton is slow to load."""
    return importlib.import_module(f"{__package__}.{operator}.{backend}")


def autocast_dtype(features: Tensor) -> torch.dtype | None:
    """The dtype that autocast would give a matrix product of these features, if it is on."""
    if not torch._C._is_any_autocast_enabled() or features.dtype is torch.float64:
        return None
    kind = features.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind):
        return None
    return torch.get_autocast_dtype(kind)


def autocast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts as autocast does: it leaves float64 and integers alone."""
    eligible = tensor.is_floating_point() and tensor.dtype is not torch.float64
    return tensor.to(dtype) if eligible else tensor


def needs_reference(*tensors: Tensor) -> bool:
    """Whether something is at work that has to see standard operators.

    That is torch.func, forward-mode AD, export, tracing or a tensor subclass.
    """
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if torch.compiler.is_compiling():
        # PyTorch 2.11 traces torch.compiler.is_exporting() as always true.
        return torch.compiler._is_exporting_flag
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES:
            return True
    return torch._C._is_tracing()


def can_use_helper(backend: str, first: Tensor, *others: Tensor) -> bool:
    """Whether a step with no matrix product gets its CPU kernel.

    Such steps are not registered as operators: the compiler fuses their reference just as well,
    and without the cost of a call back into Python.
    """
    if backend not in ("auto", "cpu") or is_traced() or needs_reference(first, *others):
        return False
    return first.is_cpu and first.numel() > 0 and first.itemsize > 1


def backward_needs_reference(*grads: Tensor) -> bool:
    """Whether a backward pass is itself being differentiated, or batched."""
    if torch.compiler.is_compiling():
        return False
    if torch.is_grad_enabled() or needs_reference(*grads):
        return True
    for grad in grads:
        if torch._C._functorch.is_legacy_batchedtensor(grad) or grad._is_zerotensor():
            return True
    return False


def reference_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Tensor | None],
    needs: Sequence[bool],
    grads: Sequence[Tensor],
) -> tuple[Tensor | None, ...]:
    """Gradients by autograd through an eager function, differentiable if grad mode is on."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep each derivative partial when one input was computed from another.
        views = [x if x is None else x.view_as(x) for x in inputs]
        wanted = [
            view for view, need in zip(views, needs, strict=True) if need and view is not None
        ]
        found = iter(
            torch.autograd.grad(function(*views), wanted, grads, create_graph=create_graph)
        )
    return tuple(next(found) if need else None for need in needs)
