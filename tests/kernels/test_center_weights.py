"""center_weights."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import mlff_kernels as mk

from . import oracle
from .cases import check_loss, mlff_inputs
from .support import assert_matches_oracle, restrided, with_gradients

NOT_OFFERED = {"cuda", "library"}


def check(*inputs, backend="auto"):
    fused = partial(mk.center_weights, backend=backend)
    assert_matches_oracle(fused, mk.reference.center_weights, oracle.center_weights, inputs)


def test_known_values():
    features = torch.tensor([[[1.0, 2], [3, 0]]])
    expected = torch.tensor([[-2.0, -2]]).exp()
    assert_close(mk.center_weights(features, torch.tensor([1.0, 0])), expected)
    with pytest.raises(ValueError, match=r"center: got shape \[3\], expected \[d\] = \[2\]"):
        mk.center_weights(features, torch.zeros(3))


def test_random_problems(build, monkeypatch):
    monkeypatch.setattr("mlff_kernels.ops.layout.CPU_BLOCK_VALUES", 1000)

    @given(
        batch=st.lists(st.integers(0, 9), max_size=2 if build.interpreted else 3),
        d=st.integers(1, 150),
        dtype=st.sampled_from(build.dtypes),
    )
    @settings(max_examples=8 if build.interpreted else 25)
    def check_drawn(batch, d, dtype):
        features, center, *_ = mlff_inputs(tuple(batch), d, dtype=dtype, device=build.device)
        check(features, center, backend=build.backend)

    check_drawn()


def test_many_narrow_vectors():
    check(*mlff_inputs((300,), 3)[:2])


def test_one_vector_and_any_strides():
    features, center, *_ = mlff_inputs()
    check(features[0, 0], center)
    for inputs in zip(restrided(features), restrided(center), strict=True):
        check(*inputs)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_any_number_of_threads(threads, count):
    threads(count)
    inputs = mlff_inputs((23,), 700)
    check(*inputs[:2])
    check_loss("cpu", inputs)


def test_derivatives_of_any_order_and_compiling():
    inputs = [x.requires_grad_() for x in mlff_inputs((2,), 5, dtype=torch.float64)[:2]]
    assert torch.autograd.gradcheck(mk.center_weights, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(mk.center_weights, inputs)
    compiled = torch.compile(mk.center_weights, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, inputs), with_gradients(oracle.center_weights, inputs))


def test_a_backward_pass_that_is_traced_by_itself():
    inputs = [x.requires_grad_() for x in mlff_inputs()[:2]]
    weights = mk.center_weights(*inputs)

    def backward(grad):
        return torch.autograd.grad(weights, inputs, grad, retain_graph=True)

    grad = torch.randn_like(weights)
    assert_close(make_fx(backward)(torch.ones_like(grad))(grad), backward(grad))


def test_opcheck(target):
    features, center, *_ = mlff_inputs(device=target.device)
    torch.library.opcheck(torch.ops.mlff.center_weights_forward, (features, center, target.backend))
    arguments = features, center, features[..., 0], True, False, target.backend
    torch.library.opcheck(torch.ops.mlff.center_weights_backward, arguments)
