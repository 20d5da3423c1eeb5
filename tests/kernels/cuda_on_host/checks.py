"""`python -m ...checks MODULE all|one` calls the host build through the public function."""

import importlib.util
import random
import sys
from functools import partial

import torch

import mlff_kernels as mk
from mlff_kernels import backends, torch_internals
from mlff_kernels.ops import gpu

from .. import oracle
from ..cases import check_fusion, fusion_inputs
from ..support import assert_matches_oracle, restrided, with_gradients

RAGGED = (7,), 3, 75, 5, 13
SHAPES = [
    ((1,), 4, 256, 2, 32),  # aligned, split along the depth, deeper than the pipeline
    ((), 1, 1, 1, 1),
    ((40,), 5, 16, 3, 8),  # several chunks, and more rows than parts of the centres' gradient
    ((2,), 2, 136, 1, 200),  # more tiles than blocks
    ((3,), 2, 9, 37, 1),
]


def install(path):
    spec = importlib.util.spec_from_file_location("mlff_kernels._cuda", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    backends.HAS_CUDA_MODULE = True
    backends._gpu_obstacle = lambda *_: None
    torch_internals.current_stream = lambda _: 0


def check_all():
    draw = random.Random(0).randint
    for dtype in backends.GPU_DTYPES:
        drawn = (draw(1, 20),), draw(1, 6), draw(2, 99), draw(1, 6), draw(1, 40)
        for shape in RAGGED, *SHAPES, drawn:
            check_fusion("cuda", fusion_inputs(*shape, dtype))
    fuse, inputs = partial(mk.subspace_fuse, backend="cuda"), fusion_inputs((5,), 2, 72, 2, 20)
    exact = with_gradients(mk.reference.subspace_fuse, inputs)
    transposed, *_, misaligned = restrided(inputs[1])
    for weight in transposed, misaligned:
        check_fusion("cuda", [inputs[0], weight, inputs[2]])
    for index in range(3):  # the other two are frozen
        found = with_gradients(
            lambda x, i=index: fuse(*inputs[:i], x, *inputs[i + 1 :]), [inputs[index]]
        )
        torch.testing.assert_close(found[1], exact[index + 1])
    cast = torch.autocast("cpu", torch.bfloat16)
    eager = cast(mk.reference.subspace_fuse)
    assert_matches_oracle(cast(fuse), eager, oracle.subspace_fuse, inputs, torch.bfloat16)
    gpu.allows_tf32 = lambda _: True
    for ours, truth in zip(with_gradients(fuse, inputs), exact, strict=True):
        assert 1e-5 < (ours - truth).norm() / truth.norm() < 2e-3, "TF32 keeps 11 bits"


if __name__ == "__main__":
    install(sys.argv[1])
    if sys.argv[2] == "all":
        check_all()
    else:
        check_fusion("cuda", fusion_inputs(*RAGGED))
