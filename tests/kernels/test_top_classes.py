"""top_classes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import mlff_kernels as mk
from mlff_kernels.ops.top_classes import op

from . import oracle
from .cases import margin_inputs, mlff_inputs
from .support import poisoned_allocations, restrided

NOT_OFFERED = {"cuda", "library"}


def check(features, weight, k, center=None, backend="auto"):
    """The scores are the k best, and belong to k different classes."""
    with poisoned_allocations():
        scores, classes = mk.top_classes(
            features, weight, k, decision_center=center, backend=backend
        )
    features, weight, scores, classes = (x.cpu() for x in (features, weight, scores, classes))
    exact = torch.stack(
        [
            oracle.cosines(x, weight.double())
            if center is None
            else oracle.decision(x, center.cpu().double(), weight.double())
            for x in features.double()
        ]
    )
    limits = {
        # A library product rounds its result to the inputs' dtype, as in the reference.
        "rtol": torch.finfo(weight.dtype).eps / 2 if backend == "torch" else 0,
        "atol": torch.finfo(weight.dtype).eps * (1 if weight.itemsize == 2 else 16),
    }
    assert_close(scores.double(), exact.topk(k).values, **limits)
    assert_close(scores.double(), exact.gather(1, classes), **limits)
    assert classes.sort().values.diff().all()


def test_random_problems(build):
    @given(
        sizes=st.tuples(st.tuples(st.integers(1, 80)), st.integers(2, 150), st.integers(1, 400)),
        k=st.integers(1, 60),
        dtype=st.sampled_from(build.dtypes),
    )
    @settings(max_examples=5 if build.interpreted else 25)
    def check_drawn(sizes, k, dtype):
        features, center, weight, _ = mlff_inputs(*sizes, dtype=dtype, device=build.device)
        check(features[:, 0], weight, min(k, len(weight)), None, build.backend)
        check(features, weight, min(k, len(weight)), center, build.backend)

    check_drawn()


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize(("classes", "k"), [(30, 30), (40, 40), (3000, 5), (3000, 700)])
def test_any_number_of_threads(threads, count, classes, k):
    threads(count)
    check(*margin_inputs((130,), 600, classes)[:2], k)


@pytest.mark.parametrize("k", [1, 7, 50])
def test_blocks_are_joined(target, monkeypatch, k):
    monkeypatch.setattr(op, "BLOCK_SAMPLES", 4)
    monkeypatch.setattr("mlff_kernels.ops.layout.CPU_BLOCK_VALUES", 200)
    if target.backend == "triton":
        monkeypatch.setattr("mlff_kernels.ops.top_classes.triton.BLOCK_VALUES", 24 * 200)
        monkeypatch.setattr("mlff_kernels.ops.top_classes.triton.PROGRAMS", 2)
    features, center, weight, _ = mlff_inputs((6,), classes=270, device=target.device)
    check(features, weight, k, center, target.backend)


def test_the_reference():
    features, center, weight, _ = mlff_inputs(dtype=torch.float64)
    found = mk.reference.top_classes(features, weight, 4, decision_center=center)
    assert_close(found, oracle.top_classes(features, weight, 4, center)[:])


def test_nan_comes_first(target):
    features, weight, _ = margin_inputs(classes=200, device=target.device)
    weight[150, 0] = torch.nan
    scores, classes = mk.top_classes(features, weight, 3, backend=target.backend)
    assert scores.isnan().tolist() == [[True, False, False]] * 5 and (classes[:, 0] == 150).all()


@pytest.mark.parametrize("k", [3, 40])
def test_ties_go_to_the_lower_class_and_nan_comes_first(build, threads, k):
    if build.backend != "cpu":
        pytest.skip("only the CPU kernels promise an order for ties")
    threads(3)
    features, weight = torch.ones(20, 512), torch.ones(1000, 512)
    weight[700, 0] = torch.nan
    scores, classes = mk.top_classes(features, weight, k)
    assert classes.tolist() == [[700, *range(k - 1)]] * 20
    assert scores[:, 0].isnan().all() and not scores[:, 1:].isnan().any()


def test_strides_gradients_and_no_samples():
    features, weight, _ = margin_inputs()
    for inputs in zip(restrided(features), restrided(weight), strict=True):
        check(*inputs, np.int64(3))
    assert not mk.top_classes(features.requires_grad_(), weight)[0].requires_grad
    assert [x.shape for x in mk.top_classes(features[:0], weight, 3)] == [(0, 3)] * 2


@pytest.mark.parametrize("k", [0, 12, 1.5])
def test_bad_k(k):
    with pytest.raises(ValueError, match=f"k: got {k}, expected 1 to 11"):
        mk.top_classes(*margin_inputs()[:2], k)


def test_opcheck_and_compiling():
    features, weight, _ = margin_inputs()
    torch.library.opcheck(
        torch.ops.mlff.top_classes, (features, None, weight, 3, torch.float32, "cpu")
    )
    compiled = torch.compile(mk.top_classes, fullgraph=True, backend="aot_eager")
    assert_close(compiled(features, weight, 3), mk.reference.top_classes(features, weight, 3))
