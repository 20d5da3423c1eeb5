"""Calls that between them launch every Triton kernel, in sets."""

from functools import partial

import torch

import mlff_kernels as mk

from ..cases import (
    every_option_inputs,
    fusion_inputs,
    margin_inputs,
    mlff_inputs,
    with_every_option,
)
from ..support import with_gradients

autocast = partial(torch.autocast, "cpu")


def fuse(batch, n, d, k, f, dtype=torch.float32):
    inputs = fusion_inputs((batch,), n, d, k, f, dtype)
    with_gradients(partial(mk.subspace_fuse, backend="triton"), inputs)


def head(d, classes, dtype=torch.float32):
    inputs = mlff_inputs((32,), d, classes, dtype=dtype)
    with_gradients(partial(mk.mlff_loss, backend="triton"), inputs)


def others(d, dtype=torch.float32):
    """What the head leaves out."""
    with_gradients(
        partial(mk.margin_loss, backend="triton"), margin_inputs((32,), d, 40, dtype=dtype)
    )
    inputs = every_option_inputs((32,), d, 1001, dtype=dtype)
    with_gradients(partial(with_every_option, mk, backend="triton"), inputs)
    features, center, class_weight = inputs[:3]
    with_gradients(partial(mk.center_weights, backend="triton"), [features, center])
    mk.top_classes(features, class_weight, 32, decision_center=center, backend="triton")
    mk.top_classes(features[:3, 0], class_weight, backend="triton")


def usual(dtype=torch.float32):
    fuse(64, 4, 512, 4, 128, dtype)
    fuse(2048, 4, 512, 4, 128, dtype)
    fuse(64, 4, 512, 1, 512, dtype)
    head(512, 1001, dtype)


def ragged(dtype=torch.float32):
    for batch in 64, 2048:
        fuse(batch, 5, 99, 3, 33, dtype)
    fuse(64, 3, 100, 1, 1100, dtype)
    head(99, 1001, dtype)


def everything(dtype=torch.float32):
    usual(dtype)
    ragged(dtype)
    for batch in 64, 2048:
        for shape in (4, 512, 64, 8), (3, 200, 10, 20), (4, 512, 2, 256):
            fuse(batch, *shape, dtype)
    mk.subspace_fuse(*fusion_inputs((2048,), 4, 512, 4, 128, dtype), backend="triton")
    others(512, dtype)
    others(99, dtype)


def in_tf32():
    torch.set_float32_matmul_precision("high")
    usual()
    torch.set_float32_matmul_precision("highest")


SETS = {
    "usual": autocast(torch.bfloat16)(usual),
    "ragged": autocast(torch.bfloat16)(ragged),
    "others": autocast(torch.bfloat16)(partial(others, 512)),
    "usual float32": usual,
    "all bfloat16": partial(everything, torch.bfloat16),
    "all bfloat16 autocast": autocast(torch.bfloat16)(everything),
    "all float16 autocast": autocast(torch.float16)(everything),
    "all float32": everything,
    "usual TF32": in_tf32,
}
