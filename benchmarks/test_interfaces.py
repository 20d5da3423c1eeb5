"""Every public operator and module, eager and compiled, on a small and a large drawn shape.

benchmarks/cpu.sh runs this on all threads, on one, and with AVX2 forced.
"""

import random
from functools import partial

import pytest
import torch

import mlff_kernels as mk

from . import peers

# Ranges of B, d and C.
SIZES = {"small": ((8, 64), (64, 256), (20, 500)), "large": ((200, 500), (300, 700), (8000, 20000))}


def interfaces(batch, n, d, k, classes):
    """{name: (fused, eager, inputs, whether it is differentiated, operations)}"""
    layer = mk.SubspaceFusion(d, k)
    loss = mk.MarginLoss(d, classes, kind="arc")
    eager = mk.reference
    levels, x, center = torch.randn(batch, n, d), torch.randn(batch, d), torch.randn(d) / 10
    labels, fusion = torch.randint(classes, (batch,)), (layer.weight, layer.centers)
    projecting, scoring = 2 * batch * n * d * d, 2 * batch * d * classes

    def both(name, inputs, backward, operations, wrap=lambda function: function):
        return wrap(getattr(mk, name)), wrap(getattr(eager, name)), inputs, backward, operations

    def listed(function):
        return lambda weight, centers, *levels: function(list(levels), weight, centers)

    def with_options(function):
        options = {
            "kind": "combined",
            "weight": torch.linspace(1, 2, classes),
            "label_smoothing": 0.1,
        }
        return lambda x, w, y, s, m: function(x, w, y, scale=s, margin=(1.1, m, 0.1), **options)

    def adaface(backend):
        module = mk.MarginLoss(d, classes, kind="adaface", margin=0.4, backend=backend)
        module.weight = loss.weight

        def call(x, _, labels):
            module.running_mean.fill_(20)  # so that every call gives the same result
            module.running_std.fill_(5)
            return module(x, labels)

        return call

    def best_scores(function):
        return lambda x, weight, center=None: function(x, weight, 5, decision_center=center)[0]

    return {
        "subspace_fuse, inference": both("subspace_fuse", [levels, *fusion], False, projecting),
        "subspace_fuse of a list": both(
            "subspace_fuse",
            [*fusion, *map(torch.randn_like, [x] * n)],
            True,
            3 * projecting,
            listed,
        ),
        "SubspaceFusion": (
            lambda x, *_: layer(x),
            *(eager.subspace_fuse, [levels, *fusion], True, 3 * projecting),
        ),
        "margin_loss": both("margin_loss", [x, loss.weight, labels], True, 3 * scoring),
        "MarginLoss, arc": (
            lambda x, _, labels: loss(x, labels),
            *(partial(eager.margin_loss, kind="arc"), [x, loss.weight, labels], True, 3 * scoring),
        ),
        "MarginLoss, adaface": (
            *(adaface("auto"), adaface("reference")),
            *([x, loss.weight, labels], True, 3 * scoring),
        ),
        "mlff_loss": both(
            "mlff_loss", [levels, center, loss.weight, labels], True, 3 * n * scoring
        ),
        "margin_loss, every option": both(
            "margin_loss",
            [x, loss.weight, labels, torch.tensor(30.0), torch.rand(batch) / 2],
            True,
            3 * scoring,
            with_options,
        ),
        "center_weights": both("center_weights", [levels, center], True, 0),
        "top_classes": both("top_classes", [x, loss.weight], False, scoring, best_scores),
        "top_classes, decision": both(
            "top_classes", [levels, loss.weight, center], False, scoring, best_scores
        ),
    }


@pytest.mark.parametrize("precision", ["float32"])
@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", list(interfaces(1, 1, 1, 1, 1)))
def test_interface(race, request, name, size):
    if request.config.getoption("--quick") and size == "large":
        pytest.skip("--quick")
    rng = random.Random(f"{request.config.getoption('--shape-seed')} {size}")
    batch, d, classes = (rng.randint(*limits) for limits in SIZES[size])
    n, k = rng.randint(2, 6), rng.choice([2, 3, 4, 6, 8, 16])
    shape = batch, n, d // k * k, k, classes
    fused, eager, inputs, backward, operations = interfaces(*shape)[name]
    functions = {
        "fused": fused,
        "eager": eager,
        "torch.compile": peers.compiled(eager),
        "fused, compiled": peers.compiled(lambda *x: fused(*x), reset=False),
    }
    case = {"name": f"{name}, {size}", "size": shape, "axes": "B, n, d, k, C"}
    race("interfaces", case, functions, inputs, backward, operations)
