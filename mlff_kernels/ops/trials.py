"""Runs each route on a problem's sample, checks it against the `torch` back end, and times it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from . import gpu
from .routes import TORCH, Problem, Route, backend_module, kernels_of

ROUNDS, CALLS = 3, 3


class Outcome(NamedTuple):
    route: Route
    seconds: float = 0.0  # 0 if it was not timed
    failure: str = ""


def failure(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"failed with {type(error).__name__}: {lines[-1][:200]}"


def try_routes(
    operator: str, backends: Sequence[str], device: torch.device, problem: Problem, timed: bool
) -> list[Outcome]:
    """Every route's outcome, in order. If not `timed`, it stops at the first that is right."""
    outcomes = []
    with torch.no_grad(), _waiting_allowed(device):
        sample = problem.sample(torch.Generator(device).manual_seed(0))
        plain = kernels_of(operator, TORCH)
        exact = sample(plain, torch.float32)
        # A route may be four times as far from float32's results as the plain one is.
        least = _rounding(problem.dtype)
        limits = [4 * error + least for error in _errors(sample(plain, problem.dtype), exact)]

        def attempt(route: Route) -> Outcome:
            call = partial(sample, kernels_of(operator, route), problem.dtype)
            for error, limit in zip(_errors(call(), exact), limits, strict=True):
                if not error <= limit and route != TORCH:
                    return Outcome(route, failure=f"gave wrong numbers, off by {error:.1e}")
            return Outcome(route, _seconds(call, device) if timed else 0.0)

        for backend in backends:
            for route in _routes(operator, backend, problem):
                try:
                    outcomes.append(attempt(route))
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:  # compilers and drivers raise all kinds
                    outcomes.append(Outcome(route, failure=failure(error)))
                if not (timed or outcomes[-1].failure):
                    return outcomes
    return outcomes


def _routes(operator: str, backend: str, problem: Problem) -> list[Route]:
    if backend != "triton":
        return [Route(backend)]
    try:
        tilings = backend_module(operator, backend).candidates(problem)
    except Exception:  # Triton cannot be imported, which this route's attempt will report
        tilings = [0]
    return [Route(backend, tiling) for tiling in tilings]


def _rounding(dtype: torch.dtype) -> float:
    """The relative error that rounding alone may cause, with a wide allowance."""
    if dtype is torch.float32:
        return 2e-2 if gpu.allows_tf32(dtype) else 1e-4
    return 4 * torch.finfo(dtype).eps


def _errors(found: Sequence[Tensor | None], exact: Sequence[Tensor | None]) -> list[float]:
    def error(ours: Tensor, truth: Tensor) -> float:
        size = torch.linalg.vector_norm(truth, dtype=torch.float32).clamp_min(1e-20)
        return float(torch.linalg.vector_norm(ours - truth, dtype=torch.float32) / size)

    pairs = zip(found, exact, strict=True)
    return [error(x, y) for x, y in pairs if x is not None and y is not None]


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    """Python's time counts too, as it does in a training step."""

    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        return (time.perf_counter() - start) / CALLS

    return min(one_round() for _ in range(ROUNDS))


@contextmanager
def _waiting_allowed(device: torch.device) -> Iterator[None]:
    """A user who has PyTorch raise on every wait for the GPU does not mean these."""
    if device.type != "cuda" or not (mode := torch.cuda.get_sync_debug_mode()):
        yield
        return
    torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
