"""subspace_fuse beside eager PyTorch, torch.compile and ONNX Runtime."""

import random
from functools import partial

import pytest
import torch

import mlff_kernels as mk

from . import peers
from .racing import fused_backends

# (B, n, d, k)
LISTED = [
    (1, 4, 512, 4),
    (64, 4, 128, 4),
    (256, 4, 512, 4),
    (256, 4, 512, 64),
    (4096, 4, 128, 16),
    (4096, 4, 512, 4),
    (1024, 8, 1024, 8),
]
GPU_ONLY = (65536, 4, 512, 4)


def drawn_shape(rng):
    k = rng.choice([1, 2, 3, 4, 6, 8, 12, 16, 32])
    return round(2 ** rng.uniform(0, 11)), rng.randint(2, 7), rng.randint(64, 768) // k * k, k


def pytest_generate_tests(metafunc):
    rng = random.Random(metafunc.config.getoption("--shape-seed"))
    shapes = {"x".join(map(str, shape)): shape for shape in (*LISTED, GPU_ONLY)}
    shapes |= {f"drawn{i}": drawn_shape(rng) for i in range(4)}
    names = list(shapes)[1:2] if metafunc.config.getoption("--quick") else list(shapes)
    metafunc.parametrize("shape", [shapes[name] for name in names], ids=names)


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "training"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_subspace_fuse(race, request, device, precision, dtype, backward, shape):
    for_gpus = shape == GPU_ONLY or precision == "autocast"
    if for_gpus and device == "cpu" and not request.config.getoption("--quick"):
        pytest.skip("this case is for GPUs")
    batch, n, d, k = shape
    layer = mk.SubspaceFusion(d, k, device=device, dtype=None if precision == "autocast" else dtype)
    inputs = [torch.randn(batch, n, d).to(layer.weight.data), layer.weight, layer.centers]
    eager = mk.reference.subspace_fuse
    functions = {
        name: partial(mk.subspace_fuse, backend=backend)
        for name, backend in fused_backends(device, dtype).items()
    } | {"eager": eager, "torch.compile": peers.compiled(eager)}
    calls = {}
    exportable = (device, dtype, backward) == ("cpu", torch.float32, False)
    if exportable and (session := peers.onnx_runtime(eager, *inputs)):
        calls["ONNX Runtime"] = session
    suite = f"subspace_fuse, {'forward + backward' if backward else 'forward'}"
    case = {"size": shape, "axes": "B, n, d, k", "drawn": shape not in (*LISTED, GPU_ONLY)}
    race(
        suite,
        case,
        functions,
        inputs,
        backward,
        (3 if backward else 1) * 2 * batch * n * d * d,
        calls,
    )
