"""The back ends under test, and how a result is judged."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from unittest import mock

import torch

import mlff_kernels as mk
from mlff_kernels import native
from mlff_kernels.ops import choosing, routes

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


@dataclass(frozen=True)
class Target:
    backend: str
    device: str
    dtypes: tuple
    variant: str = ""

    @property
    def interpreted(self):
        return self.backend == "triton" and self.device == "cpu"

    @property
    def half(self):
        return torch.bfloat16 if torch.bfloat16 in self.dtypes else torch.float16

    def __str__(self):
        place = "gpu" if self.device == "cuda" else "interpreted" if self.interpreted else ""
        return "-".join(filter(None, (self.backend, place, self.variant)))


TARGETS = [
    Target(name, device, tuple(t for t in FLOATS if name in mk.available_backends(device, t)))
    for device in ("cpu", "cuda")[: 1 + torch.cuda.is_available()]
    for name in mk.available_backends(device)
    if name != "reference"
]
VARIANTS = {"cpu": [*native.cpu.instruction_sets(), "library"]} if native.cpu else {}
BUILDS = [replace(x, variant=name) for x in TARGETS for name in VARIANTS.get(x.backend, [""])]


@contextmanager
def poisoned_allocations():
    """Fills new tensors with NaN, so that a value that a kernel did not write shows."""

    def poisoning(allocate):
        def poisoned(*args, **kwargs):
            tensor = allocate(*args, **kwargs)
            return tensor.fill_(torch.nan if tensor.is_floating_point() else 255)

        return poisoned

    with (
        mock.patch.object(torch.Tensor, "new_empty", poisoning(torch.Tensor.new_empty)),
        mock.patch.object(torch, "empty_like", poisoning(torch.empty_like)),
    ):
        yield


@contextmanager
def triton_tiling(place):
    """Makes `backend="triton"` use one of its candidates, without a trial."""

    def choose(key, operator, backend, device, problem):
        candidates = routes.backend_module(operator.name, "triton").candidates(problem)
        return routes.Route("triton", candidates[place % len(candidates)])

    with mock.patch.object(choosing, "_choose", choose), mock.patch.object(choosing, "_chosen", {}):
        yield


def peak_bytes(call):
    """The most memory that tensors took on the CPU during a call, beyond what was there before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate((x.nbytes() for x in events if x.name() == "[memory]"), initial=0))


def with_gradients(function, inputs):
    """The output, then the gradient of each float input, for a fixed random upstream gradient."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    output = function(*inputs)
    if not output.requires_grad:
        return (output,)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    # Rounded so that every dtype holds it exactly.
    upstream = ((upstream * 16).round() / 16).to(output)
    wanted = [x for x in inputs if x.requires_grad]
    return output.detach(), *torch.autograd.grad(output, wanted, upstream)


def assert_accurate(found, eager, exact, dtype):
    """Each error is at most four times eager PyTorch's own, plus the rounding of the result."""
    info = torch.finfo(dtype)
    # Sums in float32 and float64 round in a different order from PyTorch's, which can be luckier.
    slack = info.eps * (1 if dtype.itemsize == 2 else 16)
    for index, (ours, theirs, truth) in enumerate(zip(found, eager, exact, strict=True)):
        assert ours.shape == truth.shape, f"result {index}"
        assert ours.dtype == theirs.dtype, f"result {index}"
        error, eager_error = ((x.cpu().double() - truth).norm() for x in (ours, theirs))
        allowed = 4 * eager_error + slack * (truth.norm() + info.tiny * truth.numel() ** 0.5)
        assert error <= allowed, f"result {index}: error {error:.3g}, allowed {allowed:.3g}"


def assert_matches_oracle(fused, eager, oracle, inputs, dtype=None):
    """Checks the output, with and without grad mode, and every gradient."""
    doubles = [x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs]
    exact, expected = with_gradients(oracle, doubles), with_gradients(eager, inputs)
    with poisoned_allocations():
        found = with_gradients(fused, inputs)
        with torch.no_grad():
            inference = fused(*inputs)
    dtype = dtype or inputs[0].dtype
    assert_accurate(found, expected, exact, dtype)
    assert_accurate([inference], expected[:1], exact[:1], dtype)


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True)


def restrided(tensor):
    """The same values in other layouts: transposed, sliced, and off alignment."""
    if not tensor.ndim:
        return
    reverse = tuple(reversed(range(tensor.ndim)))
    yield tensor.permute(reverse).contiguous().permute(reverse)
    yield torch.stack([tensor, tensor + 1], -1)[..., 0]
    yield torch.cat([tensor, tensor + 1], -1)[..., : tensor.shape[-1]]
    yield torch.cat([tensor.new_ones(1), tensor.flatten()])[1:].view(tensor.shape)


def compiling_environment():
    return {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
