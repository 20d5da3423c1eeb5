"""A device's description, clock, ceilings and peak memory."""

import ctypes
import functools
import importlib.metadata
import itertools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from mlff_kernels import native


def setting(device):
    """The device, and how this process is held back on it."""
    parts = [device]
    if device == "cpu" and torch.get_num_threads() == 1:
        parts.append("1 thread")
    if device == "cpu" and (instruction_set := os.environ.get("MLFF_CPU_ISA")):
        parts.append(instruction_set)
    elif device == "cpu" and not native.cpu.instruction_set().startswith("avx512"):
        parts.append("no AVX-512")
    elif device == "cpu" and native.cpu.instruction_set() == "avx512":
        parts.append("no bfloat16")
    return ", ".join(parts)


def avx2_environment(cache):
    """Holds our kernels and the peers to AVX2. torch.compile would crash on the code that it has
    cached for wider vectors, so it gets a cache of its own."""
    return os.environ | {
        "MLFF_CPU_ISA": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
    }


def describe(device):
    threads = torch.get_num_threads()
    cpu = f"{torch.cpu.get_capabilities()['cpu_name']}, {threads} thread{'s' * (threads > 1)}"
    name = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{cpu}, {native.cpu.instruction_set()}"
    )
    versions = {
        package: found.version
        for package in ("torch", "triton", "onnxruntime")
        for found in importlib.metadata.distributions(name=package)
    }
    peaks = {str(t): round(peak_rate(device, t) / 1e9) for t in (torch.float32, torch.bfloat16)}
    return {"name": name, "versions": versions, "peak_gflops": peaks}


def seconds(call, device, repeats=1):
    """The time of one call, out of several in a row."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def fastest(call, device):
    return min(seconds(call, device) for _ in range(9))


@functools.cache
def probes():
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(__file__).with_name("ceilings.cpp"), f"{folder}/ceilings.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared"]
        if native.cpu.instruction_set() == "avx2":
            flags.append("-mno-avx512f")
        subprocess.run(["g++", *flags, source, "-o", output], check=True)
        return ctypes.CDLL(output)


@functools.cache
def peak_rate(device, dtype):
    """Operations a second: the better of a large matrix product and, on a CPU, a bare loop."""
    size = 8192 if device == "cuda" else 1024
    a = torch.randn(size, size, device=device, dtype=dtype)
    rate = 2 * size**3 / fastest(lambda: a @ a.T, device)
    if device == "cpu":
        probe = getattr(probes(), f"multiply_{str(dtype).removeprefix('torch.')}")
        probe.restype = ctypes.c_double
        loop = functools.partial(probe, ctypes.c_long(5_000_000), torch.get_num_threads())
        rate = max(rate, loop() / fastest(loop, device))
    return rate


@functools.cache
def bandwidth(device, size):
    """Bytes a second. On a CPU it is for reading that many bytes, which may fit in a cache."""
    if device == "cuda":
        a, b = torch.ones(2, 1 << 28, device=device)
        return 2 * a.nbytes / fastest(lambda: b.copy_(a), device)
    data, passes = torch.ones(size // 4), max(1, (1 << 27) // size)
    arguments = *map(ctypes.c_long, (data.data_ptr(), size, passes)), torch.get_num_threads()
    return size * passes / fastest(lambda: probes().read_all(*arguments), device)


def ceiling(device, dtype, operations, size):
    """The least time that so many operations on so many bytes could take."""
    rounded = 1 << min(size.bit_length() - 1, 28)
    return max(operations / peak_rate(device, dtype), size / bandwidth(device, rounded))


def extra_memory(call, device):
    """Peak bytes during a call, beyond what was there before and the tensors that it returns."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, results = torch.cuda.memory_allocated(), call()
        return torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in results)

    native.cpu.take_workspace_peak()
    with torch.profiler.profile(profile_memory=True) as profile:
        results = call()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    # The profiler sees tensors only. Our kernels' scratch is added, as if both peaked together.
    tensors = max(itertools.accumulate(changes, initial=0)) - sum(x.nbytes for x in results)
    return max(0, tensors) + native.cpu.take_workspace_peak()


def extra_resident_memory(call):
    """The same for the CPU as the operating system sees it, which only large calls show."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, results = status("VmRSS"), call()
    return status("VmHWM") - before - sum(x.nbytes for x in results)
