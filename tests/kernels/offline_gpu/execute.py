"""`python -m ...execute` runs every Triton kernel's compiled IR on the CPU, against the oracle.

Unlike Triton's interpreter, ttsem has bfloat16 and TF32's rounding, and it stops at an access out
of bounds or a race between programs. It prints the kernels that ran.
"""

import json
from functools import partial
from unittest import mock

import torch
from triton.runtime.jit import JITFunction
from ttsem import sanitize

from mlff_kernels import backends
from mlff_kernels.ops.margin_loss import triton as loss

from ..cases import OPERATORS, fusion_inputs
from ..support import assert_matches_oracle, triton_tiling


def check(operator, inputs, autocast=None, **options):
    functions = partial(operator.fused("triton"), **options), operator.eager
    if autocast:
        functions = map(torch.autocast("cpu", autocast), functions)
    assert_matches_oracle(*functions, operator.oracle, inputs, autocast)


def check_all(stored, autocast):
    fusion, margin_loss, mlff_loss, with_options, *others = OPERATORS
    check(fusion, fusion_inputs((9,), 3, 40, 3, 12, stored), autocast)
    check(fusion, fusion_inputs((3,), 2, 32, 1, 272, stored), autocast)
    for operator in margin_loss, with_options, *others:
        check(operator, operator.inputs((9,), d=32, classes=70, n=1, dtype=stored), autocast)
    # Three chunks and several parts; scores are kept in the gradient, in spare memory, and not.
    with mock.patch.object(loss, "CHUNK_VALUES", 4000), mock.patch.object(loss, "PROGRAMS", 1):
        inputs = mlff_loss.inputs((12,), d=16, classes=390, n=2, dtype=stored)
        check(mlff_loss, inputs, autocast, score_budget=10_000)


if __name__ == "__main__":
    backends._gpu_obstacle = lambda *_: None
    ran = {}
    with sanitize.session(cuda_is_cpu=False) as session, triton_tiling(0):
        execute = JITFunction.run

        def recording(kernel, **arguments):
            ran[mode].append(kernel.fn.__name__)
            return execute(kernel, **arguments)

        JITFunction.run = recording
        for mode, stored in ("bfloat16", torch.bfloat16), ("autocast", torch.float32):
            ran[mode] = []
            check_all(stored, torch.bfloat16 if mode == "autocast" else None)
        with triton_tiling(1):
            check(OPERATORS[0], fusion_inputs((9,), 3, 48, 3, 16), torch.bfloat16)
            check(OPERATORS[2], OPERATORS[2].inputs((70,), d=32, classes=70, n=1), torch.bfloat16)
        ran[mode := "other"] = []  # the kernels that only float16 and float32 have
        check(OPERATORS[2], OPERATORS[2].inputs(), torch.float16)
        check(OPERATORS[1], OPERATORS[1].inputs())
    assert not session.races_unchecked
    print(json.dumps({mode: sorted(set(names)) for mode, names in ran.items()}))
