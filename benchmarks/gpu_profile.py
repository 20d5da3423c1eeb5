"""`python -m benchmarks.gpu_profile CASE...`: where a GPU's time goes, kernel by kernel.

A case is an operator, a precision and its sizes, such as `margin,autocast,512,512,100000`.
"""

import argparse
from collections import Counter
from functools import partial

import torch

import mlff_kernels as mk

from . import peers
from .racing import fused_backends, median_times, step
from .test_margin import head, head_inputs

CALLS = 5


def fusion(dtype, batch, n, d, k):
    layer = mk.SubspaceFusion(d, k, dtype=dtype)
    inputs = [torch.randn(batch, n, d, dtype=dtype), layer.weight, layer.centers]
    return mk.subspace_fuse, mk.reference.subspace_fuse, inputs


def margin(dtype, batch, d, classes):
    inputs = [torch.randn(rows, d, dtype=dtype) for rows in (batch, classes)]
    return mk.margin_loss, mk.reference.margin_loss, [*inputs, torch.randint(classes, (batch,))]


def whole_head(dtype, batch, d, classes):
    inputs = head_inputs("cuda", dtype, batch, d, classes)
    return partial(head, mk), partial(head, mk.reference), inputs


CASES = {"fusion": fusion, "forward": fusion, "margin": margin, "head": whole_head}


def kernel_times(call):
    """Microseconds of each kernel in one call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
    times = Counter()
    for event in profile.events():
        if event.device_type.name == "CUDA" and not event.name.startswith("mlff::"):
            times[event.name.removeprefix("void ")[:28]] += event.device_time / CALLS
    return times


def calls_of(case):
    name, precision, *sizes = case.split(",")
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    with torch.device("cuda"):
        fused, eager, inputs = CASES[name](dtype, *map(int, sizes))
    backends = fused_backends("cuda", dtype) if CASES[name] is fusion else {}
    functions = {"fused": fused} | {x: partial(fused, backend=y) for x, y in backends.items()}
    functions |= {"eager": eager, "torch.compile": peers.compiled(eager)}
    if precision == "autocast":
        functions = {x: torch.autocast("cuda", torch.bfloat16)(f) for x, f in functions.items()}
    return {x: step(f, inputs, name != "forward") for x, f in functions.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="CASE")
    for case in parser.parse_args().cases:
        calls = calls_of(case)
        print(case)
        for name, seconds in median_times(calls, "cuda").items():
            times = kernel_times(calls[name])
            top = ", ".join(f"{kernel} {x:.0f}" for kernel, x in times.most_common(7))
            print(f"  {name:14}{seconds * 1e6:7.0f} µs, {times.total():6.0f} on the GPU: {top}")
