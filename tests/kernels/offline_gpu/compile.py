"""`python -m ...compile ARCH SET...` compiles for an absent GPU, and prints each kernel."""

import json
import re
import subprocess
import sys
import tempfile

from triton import knobs
from triton.runtime.jit import JITFunction

from ..support import triton_tiling
from . import install
from .problems import SETS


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
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "mma": sorted(set(re.findall(r"wgmma|tcgen05\.mma|mma\.sync", kernel.asm["ptx"]))),
    }


if __name__ == "__main__":
    install(int(sys.argv[1]))
    kernels, compile_kernel = [], JITFunction._do_compile

    def recording(*args):
        kernels.append(compile_kernel(*args))
        return kernels[-1]

    JITFunction._do_compile = recording
    for place in range(2):
        with triton_tiling(place):
            for name in sys.argv[2:]:
                SETS[name]()
    print(json.dumps([describe(kernel) for kernel in kernels]))
