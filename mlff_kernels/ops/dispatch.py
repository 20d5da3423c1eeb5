"""How a call reaches a kernel under PyTorch's compiler, transforms and autograd."""

import inspect
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import torch_internals as internals
from ..backends import choose_backend
from ..checks import CONVERTIBLE

LIBRARY = torch.library.Library("mlff", "DEF")
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    torch.dtype: "ScalarType",
    **{kind: kind.__name__ for kind in (bool, int, float, str)},
}
Run = TypeVar("Run", bound=Callable[..., Any])


def raw_operator(
    name: str,
    outputs: int,
    check: Callable[..., None],
    allocate: Callable[..., Any],
    tags: Sequence[torch.Tag] = (),
) -> Callable[[Run], Run]:
    """Registers a function as `torch.ops.mlff.NAME`, which has no autograd of its own.

    The operator's arguments are the function's positional ones, with each named tuple spread out.
    `check` and `allocate` take the same as the function; `allocate` makes its outputs, and so is
    the fake implementation. The decorated function expects checked arguments, and goes through
    PyTorch's dispatcher, which costs 5 µs, only when something is tracing it.
    """

    def register(run: Run) -> Run:
        parameters = inspect.signature(run).parameters.values()
        kinds = {x.name: x.annotation for x in parameters if x.kind is not x.KEYWORD_ONLY}
        groups = [None if kind in _SCHEMA_TYPES else kind for kind in kinds.values()]
        fields: dict[str, object] = {}
        for (parameter, kind), group in zip(kinds.items(), groups, strict=True):
            fields |= group.__annotations__ if group else {parameter: kind}

        def regroup(values: Sequence[Any]) -> list[Any]:
            rest = iter(values)
            return [x(*islice(rest, len(x._fields))) if x else next(rest) for x in groups]

        def checked(*values: Any) -> Any:
            arguments = regroup(values)
            check(*arguments)
            return run(*arguments)

        signature = ", ".join(f"{_SCHEMA_TYPES[kind]} {field}" for field, kind in fields.items())
        results = ", ".join(["Tensor"] * outputs)
        LIBRARY.define(
            f"{name}({signature}) -> ({results})", tags=(torch.Tag.pt2_compliant_tag, *tags)
        )
        LIBRARY.impl(name, checked, "CompositeExplicitAutograd")
        LIBRARY.impl(name, lambda *values: allocate(*regroup(values)), "Meta")
        operator = getattr(torch.ops.mlff, name).default

        def call(*arguments: Any, **untraced: Any) -> Any:
            if is_dynamo_compiling() or internals.dispatch_modes():
                values = [y for x in arguments for y in (x if isinstance(x, tuple) else (x,))]
                return operator(*values)
            if not internals.is_profiling():
                return run(*arguments, **untraced)
            with torch.profiler.record_function(f"mlff::{name}"):
                return run(*arguments, **untraced)

        return cast(Run, call)

    return register


def check_launch(
    backend: str, offered: tuple[str, ...], dtype: torch.dtype, features: Tensor, weight: Tensor
) -> None:
    """What a raw operator needs beyond what its public function accepts."""
    if choose_backend(backend, features.device, dtype, offered) != backend:
        raise ValueError("backend: got 'auto', expected the name of a back end")
    if backend == "reference" or not (features.numel() and weight.numel()):
        raise ValueError("a raw operator takes neither the reference back end nor empty inputs")
    if dtype is not features.dtype and not (dtype in CONVERTIBLE and features.dtype in CONVERTIBLE):
        raise TypeError(f"dtype: got {dtype}, which features of {features.dtype} are not cast to")


def is_traced() -> bool:
    """Whether the compiler or a dispatch mode has to see each operator that runs."""
    return is_dynamo_compiling() or internals.dispatch_modes() > 0


def needs_reference(*tensors: Tensor | None) -> bool:
    """Whether something is at work that has to see standard operators.

    That is torch.func, forward-mode AD, export, tracing or a tensor subclass.
    """
    if not internals.INTACT or internals.is_transforming():
        return True
    if is_dynamo_compiling():
        return internals.is_exporting()
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES and tensor is not None:
            return True
    return internals.is_jit_tracing()


def backward_needs_reference(grad: Tensor) -> bool:
    """Whether a backward pass is itself being differentiated, or batched."""
    if is_dynamo_compiling():
        return False
    return torch.is_grad_enabled() or needs_reference(grad) or internals.is_virtual(grad)


def reference_gradients(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor | None],
    needs: Sequence[bool],
    grad: Tensor,
) -> tuple[Tensor | None, ...]:
    """Gradients by autograd through an eager function, differentiable if grad mode is on."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep each derivative partial when one input was computed from another.
        views = [x if x is None else x.view_as(x) for x in inputs]
        wanted = [
            view for view, need in zip(views, needs, strict=True) if need and view is not None
        ]
        found = iter(torch.autograd.grad(function(*views), wanted, grad, create_graph=create_graph))
    return tuple(next(found) if need else None for need in needs)
