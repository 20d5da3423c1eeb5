"""What only a real GPU can show. All other kernel tests also run on one when it is present."""

import pytest
import torch

from .support import assert_same_bits, with_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def on_a_gpu(target):
    if target.device != "cuda":
        pytest.skip("this is about GPUs")


def test_side_stream(fused, inputs):
    expected, late = with_gradients(fused, inputs), torch.zeros_like(inputs[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a launch on another stream would still see zeros
        found = with_gradients(fused, [late.copy_(inputs[0]), *inputs[1:]])
    torch.cuda.synchronize()
    assert_same_bits(found, expected)


def step(fused, inputs):
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    output = fused(*inputs)
    grads = torch.autograd.grad(output.square().sum(), floats) if output.requires_grad else ()
    return output.detach(), *grads


def test_graph_replay(fused, inputs):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(fused, inputs)
    with torch.cuda.graph(graph, stream=stream):
        found = step(fused, inputs)
    inputs[0].detach().add_(0.5)
    graph.replay()
    assert_same_bits(found, step(fused, inputs))


def test_no_host_sync(fused, inputs):
    expected = step(fused, inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step(fused, inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(found, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_device_that_is_not_current(fused, inputs):
    found = with_gradients(fused, [x.to("cuda:1") for x in inputs])
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(found, with_gradients(fused, inputs), check_device=False)


def test_float32_follows_the_matmul_setting(operator, fused, differentiable):
    if operator.name == "center_weights":
        pytest.skip("it has no product")
    inputs = operator.inputs((64,), d=256, device="cuda")
    exact = step(operator.eager, [x.double() if x.is_floating_point() else x for x in inputs])[1]

    def error():
        return (step(fused, inputs)[1] - exact).norm() / exact.norm()

    assert error() < 1e-5
    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-5 < error() < 1e-2
    finally:
        torch.set_float32_matmul_precision("highest")


def test_inference_is_one_launch(operator, fused, target, inputs):
    if operator.name != "subspace_fuse" or target.backend == "torch":
        pytest.skip("this is promised for subspace_fuse's kernels")
    fused(*inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        fused(*inputs)
        torch.cuda.synchronize()
    assert sum(event.device_type.name == "CUDA" for event in profile.events()) == 1
