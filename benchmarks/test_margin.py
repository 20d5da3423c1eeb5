"""The losses, and the whole head, beside their eager and compiled versions."""

import random
from functools import partial

import pytest
import torch

import mlff_kernels as mk

from . import machine, peers
from .racing import fused_backends, step

# (B, d, C). The head has four levels.
LISTED = {
    "test_margin_loss": [(256, 512, 10_000), (512, 512, 100_000)],
    "test_head": [(128, 512, 10_000), (128, 512, 100_000)],
    "test_small_head": [(64, 128, 40)],
}
# How many shapes to draw, and the ranges of B, d and C.
DRAWN = {
    "test_margin_loss": (2, (64, 512), (128, 768), (10_000, 100_000)),
    "test_head": (1, (32, 256), (128, 768), (10_000, 50_000)),
    "test_small_head": (3, (16, 256), (64, 512), (10, 199)),
}


def pytest_generate_tests(metafunc):
    name, option = metafunc.function.__name__, metafunc.config.getoption
    if name not in LISTED:
        return
    rng, (count, *ranges) = random.Random(f"{option('--shape-seed')} {name}"), DRAWN[name]
    shapes = {"x".join(map(str, shape)): shape for shape in LISTED[name]}
    for index in range(count):
        batch, d, classes = (round(low * (high / low) ** rng.random()) for low, high in ranges)
        shapes[f"drawn{index}"] = batch, d // 4 * 4, classes
    if option("--quick"):
        shapes = {"quick": (16, 64, 40)}
    metafunc.parametrize("shape", shapes.values(), ids=shapes)


@pytest.fixture(params=["float32", "autocast"])
def precision(request):
    return request.param


@pytest.fixture
def race_steps(race, request, shape):
    def run(suite, axes, size, functions, inputs, operations):
        case = {"size": size, "axes": axes, "drawn": shape not in LISTED[request.function.__name__]}
        race(f"{suite}, forward + backward", case, functions, inputs, True, operations)

    return run


def test_margin_loss(race_steps, device, dtype, shape):
    batch, d, classes = shape
    labels, new = (
        torch.randint(classes, (batch,), device=device),
        partial(torch.randn, device=device),
    )
    functions = {
        **{
            name: partial(mk.margin_loss, backend=backend)
            for name, backend in fused_backends(device, dtype, ("triton", "torch")).items()
        },
        "eager": mk.reference.margin_loss,
        "torch.compile": peers.compiled(mk.reference.margin_loss),
        "chunked compile": peers.chunked_margin_loss(),
    }
    inputs = [new(batch, d), new(classes, d), labels]
    race_steps("margin_loss", "B, d, C", shape, functions, inputs, 6 * batch * d * classes)


def head(operators, features, weight, centers, decision_center, class_weight, labels):
    fused = operators.subspace_fuse(features, weight, centers)
    features = torch.cat([features, fused[:, None]], 1)
    return operators.mlff_loss(features, decision_center, class_weight, labels)


def head_inputs(device, dtype, batch, d, classes):
    layer = mk.SubspaceFusion(d, 4, device=device, dtype=dtype)
    labels = torch.randint(classes, (batch,), device=device)
    new = partial(torch.randn, device=device, dtype=dtype)
    return [new(batch, 4, d), layer.weight, layer.centers, new(d) / 10, new(classes, d), labels]


def race_heads(race_steps, suite, device, batch, d, classes):
    eager = partial(head, mk.reference)
    functions = {
        "fused": partial(head, mk),
        "eager": eager,
        "torch.compile": peers.compiled(eager),
        "fused, compiled": peers.compiled(lambda *x: head(mk, *x), reset=False),
    }
    inputs = head_inputs(device, torch.float32, batch, d, classes)
    operations = 6 * batch * d * (4 * d + 5 * classes)
    race_steps(suite, "B, n, d, C", (batch, 4, d, classes), functions, inputs, operations)


def test_head(race_steps, device, shape):
    race_heads(race_steps, "whole head", device, *shape)


@pytest.mark.parametrize("precision", ["float32"])
def test_small_head(race_steps, device, shape):
    race_heads(race_steps, "small head", device, *shape)


def test_million_classes(benchmark, request, device, capsys):
    if request.config.getoption("--quick"):
        pytest.skip("--quick")
    call = step(partial(head, mk), head_inputs(device, torch.float32, 128, 512, 1_000_000), True)
    extra = machine.extra_memory(call, device)
    if device == "cpu":
        extra = max(extra, machine.extra_resident_memory(call))
    benchmark.extra_info["extra_bytes"] = extra
    seconds = benchmark.pedantic(machine.seconds, (call, device))
    with capsys.disabled():
        print(f"\n1,000,000 classes: {seconds:.2f} s, {extra / 1e6:.0f} MB extra")
    assert extra < 300e6
