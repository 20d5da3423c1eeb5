"""How contestants are called, checked and timed."""

import statistics

import torch

import mlff_kernels as mk

from . import machine

ROUNDS, SLOW_ROUNDS, BURST_SECONDS = 7, 3, 0.025
LONG_BURST_SECONDS = 0.2  # beside ONNX Runtime, whose threads spin for longer after its turn


def step(function, inputs, backward):
    """A call that returns the output and, with `backward`, every gradient."""
    if not backward:
        inputs = [x.detach() for x in inputs]
        return lambda: (function(*inputs),)
    # Parameters stay themselves, since a module may be what uses them.
    inputs = [
        x if x.requires_grad else x.detach().requires_grad_(x.is_floating_point()) for x in inputs
    ]
    leaves, output = [x for x in inputs if x.requires_grad], function(*inputs)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)

    def call():
        output = function(*inputs)
        return output, *torch.autograd.grad(output, leaves, upstream)

    return call


def fused_backends(device, dtype, offered=("triton", "cuda", "torch")):
    """{contestant's name: back end}. "fused" is what users get by default; on a GPU,
    what it chooses from races too."""
    others = [] if device == "cpu" else mk.available_backends(device, dtype)
    return {"fused": "auto"} | {f"fused {name}": name for name in others if name in offered}


def check(calls, dtype):
    expected = calls["eager"]()
    for name, call in calls.items():
        for ours, truth in zip(call(), expected, strict=True):
            error = (torch.as_tensor(ours).float() - truth.float()).norm() / truth.float().norm()
            assert error < (1e-3 if dtype is torch.float32 else 0.1), f"{name} is wrong"


def burst_size(call, device, seconds):
    first = machine.seconds(call, device)
    return 0 if first > 1 else int(seconds / min(first, machine.seconds(call, device)))


def median_times(calls, device, burst=BURST_SECONDS):
    """Contestants take turns. Each turn starts with calls that are not counted, which let the
    last contestant's threads stop spinning and its memory be reused."""
    times = {name: [] for name in calls}
    repeats = {name: burst_size(call, device, burst) for name, call in calls.items()}
    for _ in range(ROUNDS if any(repeats.values()) else SLOW_ROUNDS):
        for name, call in calls.items():
            machine.seconds(call, device, 2 * repeats[name] or 1)
            times[name].append(machine.seconds(call, device, repeats[name] or 1))
    return {name: statistics.median(values) for name, values in times.items()}
