"""A route is one way to run an operator: a back end and, for Triton, one of its tilings."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Route(NamedTuple):
    backend: str
    tiling: int = 0

    def __str__(self) -> str:
        return f"triton, tiling {self.tiling}" if self.backend == "triton" else self.backend


TORCH = Route("torch")
# Runs a sample on a back end, with products in a dtype, and returns its results and gradients.
Sample = Callable[[Any, torch.dtype], Sequence[Tensor | None]]


class Problem(Protocol):
    """A kind of call: a named tuple of all that decides which code runs, and how fast."""

    @property
    def dtype(self) -> torch.dtype:
        """That of the products."""

    def sample(self, generator: torch.Generator) -> Sample:
        """Random inputs of this kind and of bounded size, on the generator's device."""


class Operator(NamedTuple):
    name: str  # of its package
    backends: tuple[str, ...]


class _Tiled:
    """A Triton back end, whose functions all get one tiling."""

    def __init__(self, module: Any, tiling: int) -> None:
        self._module, self._tiling = module, tiling

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(getattr(self._module, name), tiling=self._tiling)


@functools.cache
def backend_module(operator: str, backend: str) -> Any:
    """Imported on first use: Triton is slow to load."""
    return importlib.import_module(f"{__package__}.{operator}.{backend}")


@functools.cache
def kernels_of(operator: str, route: Route) -> Any:
    module = backend_module(operator, route.backend)
    return _Tiled(module, route.tiling) if route.backend == "triton" else module


def sample_size(size: int, values_each: int, max_values: int) -> int:
    """A size for a problem's sample: a power of four, so that like calls share a choice, but no
    more than holds `max_values`."""
    rounded = 1 << ((size - 1).bit_length() + 1) // 2 * 2
    return max(1, min(rounded, max_values // max(values_each, 1)))


def ragged(size: int) -> int:
    """A little less, so that a sample has partly filled tiles."""
    return size - 3 if size > 16 else size


def draw(generator: torch.Generator, dtype: torch.dtype, *shape: int, std: float = 1) -> Tensor:
    values = torch.empty(shape, dtype=dtype, device=generator.device)
    return values.normal_(std=std, generator=generator)
