"""subspace_fuse's numbers and errors. What it shares with every operator is in test_contract.py."""

from functools import partial
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

import mlff_kernels as mk

from . import oracle
from .cases import check_fusion, fusion_inputs
from .support import assert_same_bits, with_gradients

# (batch, n, d, k, f)
EDGES = [
    ((), 1, 1, 1, 1),
    ((1,), 4, 128, 4, 32),
    ((2, 3), 5, 33, 7, 3),
    ((3,), 2, 70, 2, 300),  # wider than a GPU tile
    ((2,), 17, 16, 20, 1),
    ((2,), 2, 24, 1, 1100),
]
LARGE = [
    ((700,), 3, 50, 5, 13),  # each thread sums its own weight gradient, over several chunks
    ((150,), 4, 1100, 3, 24),  # several depth blocks
    ((1100,), 1, 600, 2, 9),  # threads share several chunks
    ((3,), 130, 40, 2, 40),  # a sample is taller than a block
    ((64,), 4, 512, 4, 128),
]


def test_reference_matches_the_oracle():
    inputs = fusion_inputs((2, 3), dtype=torch.float64)
    torch.testing.assert_close(
        with_gradients(mk.reference.subspace_fuse, inputs),
        with_gradients(oracle.subspace_fuse, inputs),
    )


def test_known_value(target):
    # P = [3, 4] and [0, 0]; the squared distances to M = [0, 4] are 9 and 16, and d = 3.
    features = torch.tensor([[3.0, 4, 9], [0, 0, 9]], device=target.device)
    weight, centers = torch.eye(3, 2).to(features), features.new_tensor([[0, 4]])
    fused = mk.subspace_fuse(features, weight, centers, backend=target.backend)
    assert fused.tolist() == pytest.approx([0.14936121, 0.19914827])


def test_random_shapes(build):
    @given(
        batch=st.lists(st.integers(1, 9), max_size=2),
        n=st.integers(1, 9),
        d=st.integers(2, 150),
        k=st.integers(1, 9),
        f=st.integers(1, 70),
        dtype=st.sampled_from(build.dtypes),
    )
    @settings(max_examples=60 if build.backend == "cpu" else 8)
    def check(**case):
        check_fusion(build.backend, fusion_inputs(**case, device=build.device))

    check()


@pytest.mark.parametrize("shape", EDGES, ids=str)
def test_edge_shapes(build, shape):
    for dtype in build.dtypes:
        check_fusion(build.backend, fusion_inputs(*shape, dtype, build.device))


@pytest.mark.parametrize("f", range(1, 10))
def test_subspaces_that_share_a_vector(build, f):
    if build.backend != "cpu":
        pytest.skip("this is about the CPU's vectors")
    for dtype, k in product(build.dtypes, (1, 16, 19)):
        check_fusion("cpu", fusion_inputs((7,), 3, 20, k, f, dtype))


@pytest.mark.parametrize("shape", LARGE, ids=str)
def test_large_shapes(build, shape, monkeypatch):
    monkeypatch.setattr("mlff_kernels.ops.layout.CPU_BLOCK_VALUES", 10_000)
    if build.interpreted:
        pytest.skip("too slow for the interpreter")
    for dtype in build.dtypes:
        features, weight, centers = fusion_inputs(*shape, dtype, build.device)
        check_fusion(build.backend, [features, weight, centers])
        check_fusion(build.backend, [features, weight.T.contiguous().T, centers])


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("shape", [*LARGE, ((1,), 1, 512, 4, 128)], ids=str)
def test_any_number_of_threads(threads, count, shape):
    threads(count)
    check_fusion("cpu", fusion_inputs(*shape))


@pytest.mark.parametrize("size", [{"batch": (0,)}, {"batch": (2, 0)}, {"n": 0}, {"k": 0}, {"f": 0}])
def test_empty_inputs(target, size):
    inputs = fusion_inputs(**size, device=target.device)
    fused, *grads = with_gradients(partial(mk.subspace_fuse, backend=target.backend), inputs)
    assert fused.shape == (*inputs[0].shape[:-2], inputs[2].numel())
    assert [grad.shape for grad in grads] == [x.shape for x in inputs]
    assert not any(x.any() for x in (fused, *grads))


def test_list_of_levels(target):
    features, *parameters = fusion_inputs(device=target.device)
    fuse = partial(mk.subspace_fuse, backend=target.backend)
    assert_same_bits(
        with_gradients(lambda x, *rest: fuse(list(x.unbind(-2)), *rest), [features, *parameters]),
        with_gradients(fuse, [features, *parameters]),
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("spoiled", range(3))
@pytest.mark.parametrize("f", [2, 3, 7, 300])
def test_nan_spreads_as_in_eager(build, spoiled, value, f):
    inputs = fusion_inputs(f=f, device=build.device)
    inputs[spoiled].view(-1)[f + 1] = value
    found = with_gradients(partial(mk.subspace_fuse, backend=build.backend), inputs)
    expected = with_gradients(mk.reference.subspace_fuse, inputs)
    torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


def test_far_features_get_no_weight(build):
    features, weight, centers = fusion_inputs(device=build.device)
    fuse = partial(mk.subspace_fuse, backend=build.backend)
    assert not any(x.any() for x in with_gradients(fuse, [features * 1e4, weight, centers]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_value_converts_exactly(build, dtype):
    if build.backend != "cpu" or build.variant == "library":
        pytest.skip("this is about our own conversions")
    values = torch.arange(1 << 16).to(torch.int16).view(dtype)
    values = values[values.isfinite() & ((values.abs() > 1e-30) | (dtype is torch.float16))]
    # P = M makes every weight 1, so three equal levels give 3 P, rounded once.
    one = torch.ones(3, 1, dtype=dtype)
    fused = mk.subspace_fuse(one, values[None], values[:, None], backend="cpu")
    assert torch.equal(fused, (values.float() * 3).to(dtype))


def test_training_keeps_one_intermediate(target):
    inputs = [x.requires_grad_() for x in fusion_inputs(device=target.device)]
    fused = mk.subspace_fuse(*inputs, backend=target.backend)
    saved = [x for x in fused.grad_fn.saved_tensors if x is not None]
    assert [x.shape for x in saved] == [*(x.shape for x in inputs), (5, 3, 21)]


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize(
    "shape", [((1,), 2, 512), ((9,), 4, 512), ((90,), 4, 512), ((900,), 3, 20)], ids=str
)
def test_the_projection_becomes_the_features_gradient(threads, count, shape):
    threads(count)
    inputs = [x.requires_grad_() for x in fusion_inputs(*shape, k=4, f=shape[2] // 4)]
    check_fusion("cpu", inputs)
    fused = mk.subspace_fuse(*inputs)
    projection = fused.grad_fn.saved_tensors[3].data_ptr()
    first = torch.autograd.grad(fused.sum(), inputs, retain_graph=True)
    fused.sum().backward()
    assert first[0].data_ptr() != projection == inputs[0].grad.data_ptr()
    assert_same_bits(first, [x.grad for x in inputs])


def test_zero_levels_add_nothing(target):
    features, weight, centers = fusion_inputs(device=target.device)
    fuse = partial(mk.subspace_fuse, backend=target.backend)
    torch.testing.assert_close(
        with_gradients(
            lambda x, *rest: fuse(pad(x, (0, 0, 0, 2)), *rest), [features, weight, centers]
        ),
        with_gradients(fuse, [features, weight, centers]),
    )


@pytest.mark.parametrize("rows", range(1, 6))
@pytest.mark.parametrize("count", [1, 3])
def test_few_rows(build, threads, count, rows):
    if build.backend != "cpu":
        pytest.skip("this is about the CPU's kernels")
    threads(count)
    for dtype in build.dtypes:
        features, weight, centers = fusion_inputs(
            (rows // 4 + 1,), rows if rows < 4 else rows - 2, 501, 3, 123, dtype
        )
        check_fusion("cpu", [features, weight, centers])
        check_fusion("cpu", [features, weight.T.contiguous().T, centers])


X, W, M = fusion_inputs()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X[0, 0], W, M), ValueError, r"features: got shape \[24\], expected \[..., n, d\]"),
        ((X, W.T, M), ValueError, r"weight: got shape \[21, 24\], expected .* \[24, 21\]"),
        ((X, W, M.flatten()), ValueError, r"centers: got shape \[21\], expected \[k, f\]"),
        ((X.long(), W, M), TypeError, "features: got dtype torch.int64, expected a floating"),
        ((X, W.double(), M), TypeError, "weight: got dtype torch.float64, expected torch.float32"),
        ((X, W, M.to("meta")), ValueError, "centers: got device meta, expected cpu"),
        ((X.numpy(), W, M), TypeError, "features: got ndarray, expected a tensor"),
        ((X, None, M), TypeError, "weight: got NoneType, expected a tensor"),
        ((X, W.to_sparse(), M), TypeError, "weight: got layout torch.sparse_coo, expected a dense"),
        (([], W, M), ValueError, "features: got an empty list"),
        (([X[0], X[0, 1:]], W, M), ValueError, r"features\[1\]: got shape \[2, 24\], expected"),
        (([X[0], X[0].half()], W, M), TypeError, r"features\[1\]: got dtype torch.float16"),
        (([X[0], 1.0], W, M), TypeError, r"features\[1\]: got float, expected a tensor"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        mk.subspace_fuse(*arguments)


def test_raw_operators_check_their_arguments():
    forward, backward = torch.ops.mlff.subspace_fuse_forward, torch.ops.mlff.subspace_fuse_backward
    saved, grad = (torch.zeros(5, 3, 21), None, None), torch.zeros(5, 21)
    with pytest.raises(ValueError, match="weight: got shape"):
        forward(X, W[1:], M, X.dtype, False, "cpu")
    with pytest.raises(ValueError, match="empty inputs"):
        forward(X[:0], W, M, X.dtype, False, "cpu")
    with pytest.raises(TypeError, match=r"dtype: got torch\.float64"):
        forward(X, W, M, torch.float64, False, "cpu")
    with pytest.raises(ValueError, match=r"grad: got shape \[4, 21\]"):
        backward(X, W, M, *saved, grad[1:], True, True, True, "cpu")


@pytest.mark.parametrize("flag", [True, False])
def test_opcheck(target, flag):
    features, weight, centers = fusion_inputs(device=target.device)
    inputs = features, weight if flag else weight.T.contiguous().T, centers
    dtype = torch.float32 if flag else target.half
    forward, backward = torch.ops.mlff.subspace_fuse_forward, torch.ops.mlff.subspace_fuse_backward
    fused, *saved = forward(*inputs, dtype, True, target.backend)
    torch.library.opcheck(forward, (*inputs, dtype, flag, target.backend))
    torch.library.opcheck(backward, (*inputs, *saved, fused, flag, True, flag, target.backend))


def test_module():
    layer = mk.SubspaceFusion(32, subspaces=4)
    features = torch.randn(6, 3, 32)
    expected = oracle.subspace_fuse(features, layer.weight, layer.centers)
    torch.testing.assert_close(layer(features), expected)
    assert expected.std() > 0.5, "the first weights must not be near underflow"
    with pytest.raises(ValueError, match="subspaces: got 5, expected a positive divisor of dim"):
        mk.SubspaceFusion(32, subspaces=5)
