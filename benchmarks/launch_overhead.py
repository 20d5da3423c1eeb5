"""`python -m benchmarks.launch_overhead`: Python's time from a call to its launch, without a GPU.

The tensors are on the CPU and the launch itself is left out, so CUDA's allocator, its driver and
the CUDA module's C++ are not in these figures.
"""

import timeit
from functools import partial
from types import SimpleNamespace

import torch

import mlff_kernels as mk
from mlff_kernels import backends
from tests.kernels import offline_gpu
from tests.kernels.support import triton_tiling

if __name__ == "__main__":
    offline_gpu.install(90)
    names = ["triton"]
    if backends.HAS_CUDA_MODULE:
        from mlff_kernels.ops.subspace_fuse import cuda

        cuda.module = SimpleNamespace(fusion_forward=lambda *_: 1024)
        names.append("cuda")
    layer = mk.SubspaceFusion(512, dtype=torch.bfloat16)
    inputs = torch.zeros(8, 4, 512, dtype=torch.bfloat16), layer.weight, layer.centers
    for name in names:
        for training in False, True:
            with torch.set_grad_enabled(training), triton_tiling(0):
                call = partial(mk.subspace_fuse, *inputs, backend=name)
                time = sorted(timeit.repeat(call, number=1000, repeat=15))[7] * 1e3
            print(f"{name:8}{'training' if training else 'inference':11}{time:5.1f} µs")
