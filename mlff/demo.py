"""`mlff demo`: races the fused operator, then trains on generated identities."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable

import torch

import mlff_kernels as mk

from .data.synthetic import synthetic_faces
from .devices import choose_device
from .training.run import TrainingResult, train

log = logging.getLogger(__name__)

SHAPE = 256, 4, 512


class DemoResult(TrainingResult):
    fused_seconds: float
    eager_seconds: float
    speedup: float
    data: str = "synthetic"


def race(device: torch.device) -> tuple[float, float]:
    """Median seconds for a forward and backward pass, fused and eager, taking turns."""
    layer = mk.SubspaceFusion(SHAPE[-1], device=device)
    inputs = torch.randn(SHAPE, device=device, requires_grad=True), layer.weight, layer.centers

    def seconds(function: Callable[..., torch.Tensor]) -> float:
        start = time.perf_counter()
        for _ in range(5):
            grads = torch.autograd.grad(function(*inputs).sum(), inputs)
        grads[2].cpu()  # waits for a GPU
        return (time.perf_counter() - start) / 5

    rounds = [(seconds(mk.subspace_fuse), seconds(mk.reference.subspace_fuse)) for _ in range(11)]
    fused, eager = map(statistics.median, zip(*rounds, strict=True))
    return fused, eager


def say_what_is_missing() -> None:
    try:
        mk.center_weights(torch.ones(1, 1), torch.ones(1), backend="cpu")
    except ValueError as error:
        remedy = str(error).partition(": ")[2]
        log.warning("On the CPU the slower torch back end serves, since %s.", remedy)


def demo() -> DemoResult:
    fused, eager = race(choose_device())
    with tempfile.TemporaryDirectory() as run:
        metrics = train(synthetic_faces(), run, size=32, epochs=12, aligned=False)
    say_what_is_missing()  # after the progress bar, where it is seen
    return DemoResult(**metrics, fused_seconds=fused, eager_seconds=eager, speedup=eager / fused)
