"""`python -m ...repeat`: a repeated launch gives the driver what Triton's own path would."""

from functools import partial
from unittest import mock

import torch
from triton.runtime.jit import JITFunction

import mlff_kernels as mk
from mlff_kernels.ops import triton_launch

from ..cases import fusion_inputs, mlff_inputs
from ..support import restrided, triton_tiling, with_gradients
from . import install

launches = []


def on_launch(x, y, z, stream, function, kernel, metadata, enter, leave, *arguments):
    values = [x.data_ptr() if torch.is_tensor(x) else x for x in arguments]
    launches.append((x, y, z, stream, function, kernel, values))


def twice(launch, kernel, like, programs, /, **arguments):
    """Launches by whatever is known, and then by Triton's own search."""
    launch(kernel, like, programs, **arguments)
    with mock.patch.object(triton_launch, "_compiled", {}):
        launch(kernel, like, programs, **arguments)
    assert launches[-1] == launches[-2], kernel


def steps():
    for batch, scale in (16, 30.0), (16, 20.0), (17, 30.0):
        loss = partial(mk.mlff_loss, scale=scale, backend="triton")
        with_gradients(loss, mlff_inputs((batch,), 32, 40, dtype=torch.bfloat16))
    for dtype in torch.bfloat16, torch.float16:
        features, *rest = fusion_inputs((8,), 2, 32, 2, 16, dtype)
        for x in features, *restrided(features):
            with_gradients(partial(mk.subspace_fuse, backend="triton"), [x, *rest])


if __name__ == "__main__":
    install(90, on_launch)
    # Before the modules that import it are loaded.
    triton_launch.launch = partial(twice, triton_launch.launch)
    with triton_tiling(0):
        steps()
        launches.clear()
        with mock.patch.object(
            JITFunction, "run", autospec=True, side_effect=JITFunction.run
        ) as run:
            steps()
    assert 0 < 2 * run.call_count == len(launches), "the first of each two should need no search"
