"""Which route serves a call on a GPU: the fastest that has given right results on that card."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import backends
from . import choice_cache, gpu, trials
from .choice_cache import Choice
from .routes import TORCH, Operator, Problem, Route, backend_module, kernels_of

Result = TypeVar("Result")

_lock = threading.RLock()  # trials take turns, or they would disturb each other's timings
_chosen: dict[tuple[object, ...], Route] = {}
_reported: set[tuple[str, str]] = set()


def run(
    operator: Operator,
    backend: str,
    like: Tensor,
    describe: Callable[[], Problem],
    body: Callable[[Any], Result],
) -> Result:
    """Calls `body` with the functions of a back end for `like`'s device.

    It must be safe to call again if it raises.
    """
    if backend != "auto" and backend != "triton":
        return body(backend_module(operator.name, backend))
    problem, device = describe(), like.device
    mode = torch.are_deterministic_algorithms_enabled(), gpu.allows_tf32(problem.dtype)
    key = operator.name, backend, device, problem, mode
    route = _chosen.get(key) or _choose(key, operator, backend, device, problem)
    try:
        return body(kernels_of(operator.name, route))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        if backend != "auto" or route == TORCH:
            raise
        failure = trials.failure(error)
    # If this raises too, the call is at fault and not the route.
    result = body(kernels_of(operator.name, TORCH))
    _chosen[key] = TORCH
    _report(operator, route, failure)
    return result


def _choose(
    key: tuple[object, ...],
    operator: Operator,
    backend: str,
    device: torch.device,
    problem: Problem,
) -> Route:
    if backend == "triton" and backends.INTERPRETING:
        return Route(backend)
    with _lock:
        if route := _chosen.get(key):
            return route
        names = _backends_to_try(operator, backend, device, problem)
        entry = choice_cache.Entry(operator.name, names, device, problem)
        if (choice := entry.read()) is None:
            untried = TORCH if backend == "auto" else Route(backend)
            if gpu.is_capturing(device):  # a trial would be recorded, and could not be timed
                return untried
            try:
                choice = _try(operator, names, device, problem)
            except torch.OutOfMemoryError:  # says nothing of the routes, so it is not stored
                _chosen[key] = untried
                return untried
            choice = entry.write(choice)
        _chosen[key] = choice.route
    for outcome in choice.outcomes:
        if outcome.failure:
            _report(operator, outcome.route, outcome.failure)
    return choice.route


def _backends_to_try(
    operator: Operator, backend: str, device: torch.device, problem: Problem
) -> tuple[str, ...]:
    if backend != "auto":
        return (backend,)
    available = backends.available_backends(device, problem.dtype)
    kernels = (x for x in backends.GPU_KERNELS if x in operator.backends and x in available)
    return *kernels, TORCH.backend


def _try(
    operator: Operator, names: tuple[str, ...], device: torch.device, problem: Problem
) -> Choice:
    # Timings differ from run to run, and with them would the route and its rounding.
    timed = not torch.are_deterministic_algorithms_enabled()
    outcomes = trials.try_routes(operator.name, names, device, problem, timed)
    if not (right := [outcome for outcome in outcomes if not outcome.failure]):
        reasons = "; ".join(f"{outcome.route} {outcome.failure}" for outcome in outcomes)
        raise RuntimeError(f"{operator.name} cannot run on {device}: {reasons}")
    return Choice(min(right, key=lambda outcome: outcome.seconds).route, outcomes)


def _report(operator: Operator, route: Route, failure: str) -> None:
    if (operator.name, route.backend) not in _reported:
        _reported.add((operator.name, route.backend))
        warnings.warn(
            f"{operator.name} does not use {route}, which {failure}. Another route serves it; "
            "`python -m mlff_kernels` shows which",
            RuntimeWarning,
            stacklevel=2,
        )
