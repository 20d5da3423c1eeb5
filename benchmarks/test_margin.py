"""The losses, and the whole head, beside their eager and compiled versions."""

from functools import partial

import pytest
import torch

import mlff_kernels as mk

from . import machine, peers
from .racing import step


@pytest.fixture(autouse=True)
def only_small_if_quick(request):
    if request.config.getoption("--quick") and request.getfixturevalue("classes") > 40:
        pytest.skip("--quick")


def draw(device, dtype, *shape):
    return torch.randn(shape, device=device, dtype=dtype)


@pytest.mark.parametrize(
    ("batch", "d", "classes"), [(256, 512, 40), (256, 512, 10_000), (512, 512, 100_000)]
)
def test_margin_loss(race, device, dtype, batch, d, classes):
    labels = torch.randint(classes, (batch,), device=device)
    inputs = [draw(device, dtype, batch, d), draw(device, dtype, classes, d), labels]
    functions = {
        "fused": mk.margin_loss,
        "eager": mk.reference.margin_loss,
        "torch.compile": peers.compiled(mk.reference.margin_loss),
        "chunked compile": peers.chunked_margin_loss(),
    }
    calls = {name: step(function, inputs, True) for name, function in functions.items()}
    case = {"size": (batch, d, classes), "axes": "B, d, C"}
    race("margin_loss, forward + backward", case, inputs, calls, 8 * batch * d * classes)


def head(operators, features, weight, centers, decision_center, class_weight, labels):
    fused = operators.subspace_fuse(features, weight, centers)
    features = torch.cat([features, fused[:, None]], 1)
    return operators.mlff_loss(features, decision_center, class_weight, labels)


def head_inputs(device, dtype, batch, d, classes):
    layer = mk.SubspaceFusion(d, 4, device=device, dtype=dtype)
    labels, new = torch.randint(classes, (batch,), device=device), partial(draw, device, dtype)
    return [new(batch, 4, d), layer.weight, layer.centers, new(d) / 10, new(classes, d), labels]


@pytest.mark.parametrize(
    ("batch", "d", "classes"), [(64, 128, 40), (128, 512, 10_000), (128, 512, 100_000)]
)
def test_head(race, device, dtype, batch, d, classes):
    inputs, eager = head_inputs(device, dtype, batch, d, classes), partial(head, mk.reference)
    functions = {
        "fused": partial(head, mk),
        "eager": eager,
        "torch.compile": peers.compiled(eager),
        "fused, compiled": peers.compiled(lambda *x: head(mk, *x), reset=False),
    }
    calls = {name: step(function, inputs, True) for name, function in functions.items()}
    case = {"size": (batch, 4, d, classes), "axes": "B, n, d, C"}
    operations = 6 * batch * 4 * d * d + 8 * batch * 6 * d * classes
    race("whole head, forward + backward", case, inputs, calls, operations)


@pytest.mark.parametrize("classes", [1_000_000])
def test_million_classes(benchmark, device, classes, capsys):
    call = step(partial(head, mk), head_inputs(device, torch.float32, 128, 512, classes), True)
    extra = machine.extra_memory(call, device)
    if device == "cpu":
        extra = max(extra, machine.extra_resident_memory(call))
    benchmark.extra_info["extra_bytes"] = extra
    seconds = benchmark.pedantic(machine.seconds, (call, device))
    with capsys.disabled():
        print(f"\n{classes:,} classes: {seconds:.2f} s, {extra / 1e6:.0f} MB extra")
    assert extra < 300e6
