"""center_weights, and the rows operator behind it. The losses' tests cover its other results."""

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

NOT_OFFERED = {"cuda", "triton", "library"}


def check(*inputs):
    functions = mk.center_weights, mk.reference.center_weights, oracle.center_weights
    assert_matches_oracle(*functions, inputs)


def test_known_values():
    features = torch.tensor([[[1.0, 2], [3, 0]]])
    expected = torch.tensor([[-2.0, -2]]).exp()
    assert_close(mk.center_weights(features, torch.tensor([1.0, 0])), expected)
    with pytest.raises(ValueError, match=r"center: got shape \[3\], expected \[d\] = \[2\]"):
        mk.center_weights(features, torch.zeros(3))


def test_random_problems(build):
    @given(
        batch=st.lists(st.integers(0, 9), max_size=3),
        d=st.integers(1, 150),
        dtype=st.sampled_from(build.dtypes),
    )
    @settings(max_examples=25)
    def check_drawn(batch, d, dtype):
        features, center, *_ = mlff_inputs(tuple(batch), d, dtype=dtype)
        check(features, center)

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
