"""`python -m ...compile ARCH every|main` tunes for an absent GPU, and prints each kernel."""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial

import torch
from triton import knobs
from triton.runtime.jit import JITFunction

import mlff_kernels as mk

from ..cases import fusion_inputs, margin_inputs
from ..support import with_gradients
from . import install


def fuse(batch, n, d, k, f, dtype):
    inputs = fusion_inputs((batch,), n, d, k, f, dtype)
    with_gradients(partial(mk.subspace_fuse, backend="triton"), inputs)


def loss(d, dtype):
    inputs = margin_inputs((256,), d, 1024, dtype=dtype)
    with_gradients(partial(mk.margin_loss, backend="triton"), inputs)


def main_problems(dtype):
    """Between them, these offer every candidate."""
    fuse(64, 4, 512, 4, 128, dtype)
    fuse(2048, 4, 512, 4, 128, dtype)
    fuse(64, 4, 512, 1, 512, dtype)
    loss(512, dtype)


def other_problems(dtype):
    for batch in 64, 2048:
        for shape in (4, 512, 64, 8), (3, 200, 10, 20), (4, 512, 2, 256), (5, 99, 3, 33):
            fuse(batch, *shape, dtype)
    mk.subspace_fuse(*fusion_inputs((2048,), 4, 512, 4, 128, dtype), backend="triton")
    fuse(64, 3, 100, 1, 1100, dtype)
    loss(99, dtype)


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    names = kernel.src.fn.arg_names
    constants = {names[path[0]]: value for path, value in kernel.src.constants.items()}
    return {
        "name": kernel.name,
        "type": next(iter(kernel.src.signature.values())),
        "constants": {name: value for name, value in constants.items() if name.isupper()},
        "warps": kernel.metadata.num_warps,
        "shared": kernel.metadata.shared,
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "mma": sorted(set(re.findall(r"wgmma|tcgen05\.mma|mma\.sync", kernel.asm["ptx"]))),
    }


if __name__ == "__main__":
    install(int(sys.argv[1]))
    kernels, compile_kernel = [], JITFunction._do_compile

    def recording(*args):
        kernels.append(compile_kernel(*args))
        return kernels[-1]

    JITFunction._do_compile = recording
    for dtype in torch.bfloat16, torch.float32:
        main_problems(dtype)
    if sys.argv[2] == "every":
        main_problems(torch.float16)
        for dtype in torch.bfloat16, torch.float32:
            other_problems(dtype)
        with torch.autocast("cpu"):
            loss(512, torch.float32)
        torch.set_float32_matmul_precision("high")
        main_problems(torch.float32)
    print(json.dumps([describe(kernel) for kernel in kernels]))
