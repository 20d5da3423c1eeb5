"""Offsets past 2³¹ elements, and more tiles than a GPU grid's short dimensions hold."""

import os
from functools import partial

import pytest
import torch

import mlff_kernels as mk

from .cases import fusion_inputs, margin_inputs
from .support import assert_accurate, with_gradients

ROWS, D = (1 << 24) + 64, 128


def check(found, eager, inputs):
    doubles = [x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs]
    assert_accurate(
        found, with_gradients(eager, inputs), with_gradients(eager, doubles), torch.bfloat16
    )


@pytest.fixture(autouse=True)
def room(target):
    if target.device == "cpu" and target.backend != "cpu":
        pytest.skip("too slow on a CPU")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (torch.cuda.mem_get_info()[0] if target.device == "cuda" else memory) < 20 << 30:
        pytest.skip("needs 20 GB")
    yield
    torch.cuda.empty_cache()


def test_fusion(target):
    tail, weight, centers = fusion_inputs((8,), 4, D, 2, 8, torch.bfloat16, target.device)
    features = tail.new_zeros(ROWS // 4, 4, D)
    features[-8:] = tail
    fuse = partial(mk.subspace_fuse, backend=target.backend)
    found = with_gradients(lambda *x: fuse(*x)[-8:], [features, weight, centers])
    found = found[0], found[1][-8:], *found[2:]
    check(found, mk.reference.subspace_fuse, [tail, weight, centers])


def test_loss(target):
    if target.backend == "cuda":
        pytest.skip("the losses have no cuda back end")
    features, tail, labels = margin_inputs((4,), D, 8, dtype=torch.bfloat16, device=target.device)
    # The other classes point away from every feature, so they add nothing to the softmax.
    features[:, 0] = 30
    weight = tail.new_zeros(ROWS, D)
    weight[:, 0], weight[-8:] = -1, tail
    fused = partial(mk.margin_loss, scale=40, backend=target.backend)
    found = with_gradients(fused, [features, weight, labels + ROWS - 8])
    eager = partial(mk.reference.margin_loss, scale=40)
    check((*found[:2], found[2][-8:]), eager, [features, tail, labels])
