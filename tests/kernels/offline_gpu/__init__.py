"""A Triton driver for a GPU that is not there.

Launches take Triton's whole path, from real arguments to machine code and its check of shared
memory, and stop just before the kernel would start. It needs a process without TRITON_INTERPRET.
"""

from types import SimpleNamespace

from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from mlff_kernels import backends, torch_internals

# The most shared memory that a block can ask for, from the CUDA programming guide.
SHARED_MEMORY = {80: 166912, 86: 101376, 89: 101376, 90: 232448, 100: 232448, 120: 101376}


def install(arch, on_launch=lambda *_: None):
    """Makes `backend="triton"` take CPU tensors and compile for `arch`. Outputs are not written."""
    utils = SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": SHARED_MEMORY[arch]},
        load_binary=lambda *_: (object(), object(), 0, 0, 1024),
        unload_module=lambda _: None,
    )
    driver.set_active(
        SimpleNamespace(
            utils=utils,
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", arch, 32),
            launcher_cls=lambda *_: on_launch,
        )
    )
    torch_internals.current_stream = lambda _: 0
    backends._gpu_obstacle = lambda *_: None
