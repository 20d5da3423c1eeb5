"""Launches Triton kernels with the fastest of a few candidate tilings.

`triton.autotune` keeps one call's arguments on the kernel object, which threads then share; it has
no key for the device; and it would time kernels during graph capture or in deterministic mode.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

from ..backends import INTERPRETING
from . import gpu

Tiling = dict[str, int]  # a kernel's tile sizes, with num_warps and num_stages

_chosen: dict[Hashable, Tiling] = {}


def cdiv(a: int, b: int) -> int:
    return -(-a // b)  # triton.cdiv is wrapped for use in kernels, and costs a microsecond


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def precision(dtype: torch.dtype) -> str:
    """Triton's input_precision. Three TF32 products give float32's accuracy on tensor cores."""
    return "tf32x3" if dtype is torch.float32 and not gpu.allows_tf32(dtype) else "tf32"


def launch(
    kernel: Any,
    like: Tensor,
    problem: tuple[Hashable, ...],
    candidates: Callable[..., Sequence[Tiling]],
    programs: Callable[[Tiling], int],
    arguments: tuple[Any, ...],
    *,
    repeatable: bool = True,
) -> None:
    """Runs kernel(*arguments, **tiling) on a one-dimensional grid, which has room for 2³¹ programs.

    `candidates(*problem)` lists the tilings, and the fastest is remembered for that problem on
    `like`'s device. Where timing is not possible, the first that fits is used. A launch that is not
    `repeatable` adds to its output.
    """
    device = like.get_device()
    deterministic = torch.are_deterministic_algorithms_enabled()
    key = kernel.fn, device, deterministic, problem

    def run(tiling: Tiling) -> None:
        # Unless it is told that it may use every register, ptxas spills a few to gain occupancy.
        kernel.run(*arguments, grid=(programs(tiling),), warmup=False, maxnreg=255, **tiling)

    with gpu.on_device(device):
        if tiling := _chosen.get(key):
            run(tiling)
        elif deterministic or INTERPRETING:
            _chosen[key] = _run_first_that_fits(run, candidates(*problem))
        elif not repeatable or torch.cuda.is_current_stream_capturing():
            _run_first_that_fits(run, candidates(*problem))
        else:
            tilings = candidates(*problem)
            if len(tilings) > 1:
                tilings = sorted(tilings, key=lambda tiling: _milliseconds(run, tiling))
            _chosen[key] = _run_first_that_fits(run, tilings)


def _milliseconds(run: Callable[[Tiling], None], tiling: Tiling) -> float:
    try:
        return do_bench(lambda: run(tiling), warmup=2, rep=10, return_mode="median")
    except OutOfResources:  # the compiled kernel needs more shared memory than this device has
        return float("inf")


def _run_first_that_fits(run: Callable[[Tiling], None], tilings: Sequence[Tiling]) -> Tiling:
    for tiling in tilings[:-1]:
        try:
            run(tiling)
        except OutOfResources:
            continue
        return tiling
    run(tilings[-1])
    return tilings[-1]
