"""The losses' numbers and errors. What they share with every operator is in test_contract.py."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

import mlff_kernels as mk
from mlff_kernels.ops.margin_loss import op

from . import oracle
from .cases import check_loss, margin_inputs, mlff_inputs
from .support import poisoned_allocations, with_gradients

NOT_OFFERED = {"cuda", "library"}
KINDS = ["additive", "arc"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("make", [margin_inputs, mlff_inputs])
def test_reference_and_its_back_end_match_the_oracle(make, kind):
    inputs, name = make(dtype=torch.float64), make.__name__.replace("inputs", "loss")
    inputs[-1][1] = -100
    expected = with_gradients(partial(getattr(oracle, name), kind=kind), inputs)
    for function in getattr(mk.reference, name), partial(getattr(mk, name), backend="reference"):
        assert_close(with_gradients(partial(function, kind=kind), inputs), expected)


def test_known_value(target):
    # The cosines are 0.6 and 0.8, so the loss is log(1 + exp(10 (0.8 - (0.6 - 0.1)))).
    features = torch.tensor([[3.0, 4]], device=target.device)
    weight, labels = 5 * torch.eye(2).to(features), torch.tensor([0], device=target.device)
    loss = mk.margin_loss(features, weight, labels, scale=10, margin=0.1, backend=target.backend)
    assert loss.item() == pytest.approx(3.04858735)


def test_random_problems(build):
    @given(
        make=st.sampled_from([margin_inputs, mlff_inputs]),
        sizes=st.tuples(
            st.tuples(st.integers(4, 40)),
            st.integers(8, 150),
            st.integers(5, 300),
            st.integers(0, 4),
        ),
        dtype=st.sampled_from(build.dtypes),
        scale=st.sampled_from([1, 30, 64]),
        margin=st.sampled_from([0, 0.35, 0.5]),
        kind=st.sampled_from(KINDS),
        reduction=st.sampled_from(["mean", "sum", "none"]),
        label_smoothing=st.sampled_from([0, 0.1]),
        score_budget=st.sampled_from([0, 5000, 1 << 20]),
    )
    @settings(max_examples=20 if build.backend == "cpu" else 8)
    def check(make, sizes, dtype, **options):
        check_loss(build.backend, make(*sizes, dtype, build.device), **options)

    check()


@pytest.mark.parametrize("sizes", [((70,), 33, 3000), ((9,), 1100, 1300), ((700,), 16, 7)], ids=str)
def test_large_problems(build, sizes):
    if build.interpreted and sizes[2] > 100:
        pytest.skip("too slow for the interpreter, which has the test of chunks below")
    for dtype in build.dtypes[:2]:
        check_loss(build.backend, margin_inputs(*sizes, dtype=dtype, device=build.device))


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("classes", [5, 200, 3000])
def test_any_number_of_threads(threads, count, classes):
    threads(count)
    check_loss("cpu", margin_inputs((70,), 600, classes))
    check_loss("cpu", mlff_inputs((23,), 40, classes), score_budget=30_000)


@pytest.mark.parametrize("score_budget", [0, 30_000])
def test_chunks_parts_and_blocks_are_joined(target, monkeypatch, score_budget):
    """Some classes' scores are kept in the gradient, some in spare memory, and some not at all."""
    monkeypatch.setattr("mlff_kernels.ops.layout.CPU_BLOCK_VALUES", 1500)
    if target.backend == "triton":
        monkeypatch.setattr("mlff_kernels.ops.margin_loss.triton.CHUNK_VALUES", 10_000)
        monkeypatch.setattr("mlff_kernels.ops.margin_loss.triton.PROGRAMS", 2)
    for dtype in target.dtypes[:3]:
        inputs = mlff_inputs((11,), 16, 700, 2, dtype, target.device)
        check_loss(target.backend, inputs, score_budget)


def test_no_margin_at_scale_one_is_equation_10():
    features, weight, labels = margin_inputs()
    expected = cross_entropy(normalize(features) @ normalize(weight).T, labels)
    assert_close(mk.margin_loss(features, weight, labels, scale=1, margin=0), expected)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("ignore_index", [-100, 0, 2**40])
@pytest.mark.parametrize("make", [margin_inputs, mlff_inputs])
def test_some_labels_ignored(target, make, ignore_index, reduction):
    inputs = make(device=target.device)
    inputs[-1][::2] = ignore_index
    check_loss(target.backend, inputs, reduction=reduction, ignore_index=ignore_index)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("batch", [0, 5])
@pytest.mark.parametrize("name", ["margin", "mlff"])
def test_nothing_to_count(target, name, batch, reduction):
    inputs = {"margin": margin_inputs, "mlff": mlff_inputs}[name]((batch,), device=target.device)
    inputs[-1][:] = -100
    fused = partial(getattr(mk, f"{name}_loss"), reduction=reduction, backend=target.backend)
    with poisoned_allocations():
        loss, *grads = with_gradients(fused, inputs)
    expected = cross_entropy(inputs[0].new_zeros(batch, 2), inputs[-1], reduction=reduction)
    assert_close(loss, expected, equal_nan=True)
    assert not any(grad.any() for grad in grads)


def test_one_class(build):
    inputs = margin_inputs(classes=1, device=build.device)
    assert not any(
        x.any() for x in with_gradients(partial(mk.margin_loss, backend=build.backend), inputs)
    )


@pytest.mark.parametrize("probability", [0.999, 1 - 1e-9])
def test_confident_rows_keep_their_gradient_in_half_precision(build, probability):
    features, weight, labels = margin_inputs((1,), 256, 50, dtype=build.half, device=build.device)
    features = features + weight[labels] / weight[labels].std()
    doubles = [features.cpu().double(), weight.cpu().double(), labels.cpu()]
    odds = oracle.margin_loss(*doubles, margin=0).expm1()
    margin = math.log((1 / probability - 1) / odds) / 30
    gain = 1 / (1 - probability)  # as a gradient scaler would, for float16's range
    exact = with_gradients(lambda *x: gain * oracle.margin_loss(*x, margin=margin), doubles)
    fused = partial(mk.margin_loss, margin=margin, backend=build.backend)
    found = with_gradients(lambda *x: gain * fused(*x), [features, weight, labels])
    for ours, truth in zip(found, exact, strict=True):
        assert (ours.cpu() - truth).norm() < 0.02 * truth.norm()


def test_small_probabilities_survive_float16(target):
    inputs = margin_inputs((8,), 64, 500, device=target.device)
    fused = torch.autocast(target.device, torch.float16)(
        partial(mk.margin_loss, backend=target.backend)
    )
    found = with_gradients(lambda *x: fused(*x) * 1e-8, inputs)
    exact = with_gradients(lambda *x: mk.reference.margin_loss(*x) * 1e-8, inputs)
    for ours, truth in zip(found, exact, strict=True):
        assert (ours - truth).norm() < 0.01 * truth.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_aligned_opposite_and_zero_vectors(build, kind):
    for dtype in build.dtypes:
        features, center, weight, labels = mlff_inputs(dtype=dtype, device=build.device)
        labels[:] = torch.arange(5)
        features[0], features[1], features[2], weight[3] = weight[0], -weight[1], 0, 0
        fused = partial(mk.mlff_loss, kind=kind, backend=build.backend)
        for value in with_gradients(fused, [features, center, weight, labels]):
            assert value.isfinite().all()


def test_arc_guard_past_pi(target):
    features, weight, labels = margin_inputs(device=target.device)
    check_loss(
        target.backend, [0.1 * features - weight[labels], weight, labels], kind="arc", margin=0.5
    )


@pytest.mark.parametrize("spoiled", range(2))
def test_nan_spreads_as_in_eager(build, spoiled):
    inputs = margin_inputs(device=build.device)
    inputs[spoiled][1, 2] = torch.nan
    found = with_gradients(partial(mk.margin_loss, reduction="none", backend=build.backend), inputs)
    expected = with_gradients(partial(mk.reference.margin_loss, reduction="none"), inputs)
    assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("label", [11, -1, 2**32 + 1])
def test_bad_labels_are_never_ignored(target, label, monkeypatch):
    features, weight, labels = margin_inputs(device=target.device)
    labels[2] = label
    loss = partial(mk.margin_loss, features, weight, labels, reduction="none")
    if target.device == "cpu":
        for backend in target.backend, "reference":
            with pytest.raises(
                IndexError, match=f"labels: got {label}, expected 0 to 10 or ignore"
            ):
                loss(backend=backend)
    if target.backend != "cpu":
        monkeypatch.setattr(op, "check_label_values", lambda *_: None)  # as on a GPU
        assert loss(backend=target.backend).isnan().tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8])
def test_narrow_labels(dtype):
    features, weight, labels = margin_inputs(classes=200)
    labels[0] = 156  # -100 as a byte
    assert mk.margin_loss(features, weight, labels.to(dtype)) == mk.margin_loss(
        features, weight, labels
    )


@pytest.mark.parametrize(("name", "margin"), [("CosFaceLoss", 0.35), ("ArcFaceLoss", 0.5)])
def test_matches_pytorch_metric_learning(name, margin):
    losses = pytest.importorskip("pytorch_metric_learning.losses")
    theirs = getattr(losses, name)(num_classes=11, embedding_size=24, margin=margin, scale=64)
    ours = mk.MarginLoss(
        24, 11, scale=64, margin=margin, kind="arc" if "Arc" in name else "additive"
    )
    ours.load_state_dict(theirs.state_dict())
    features, _, labels = margin_inputs((30,))
    features[0] = 0.1 * features[0] - ours.weight.detach()[labels[0]]  # past the guard
    features.requires_grad_()
    found, expected = ours(features, labels), theirs(features, labels)
    assert_close(found, expected)
    assert_close(
        torch.autograd.grad(found, (features, ours.weight)),
        torch.autograd.grad(expected, (features, theirs.weight)),
    )


X, W, Y = margin_inputs()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"features": X[0]}, ValueError, r"features: got shape \[24\], expected \[B, d\]"),
        (
            {"class_weight": W.T},
            ValueError,
            r"class_weight: got shape \[24, 11\], expected \[C, d\]",
        ),
        ({"class_weight": W[:0]}, ValueError, r"class_weight: got shape \[0, 24\], expected 1 to"),
        ({"class_weight": W.half()}, TypeError, "class_weight: got dtype torch.float16, expected"),
        ({"labels": Y[1:]}, ValueError, r"labels: got shape \[4\], expected \[B\] = \[5\]"),
        ({"labels": Y.float()}, TypeError, "labels: got dtype torch.float32, expected an integer"),
        ({"labels": Y.to("meta")}, ValueError, "labels: got device meta, expected cpu"),
        ({"labels": Y.tolist()}, TypeError, "labels: got list, expected a tensor"),
        (
            {"kind": "sphere"},
            ValueError,
            "kind: got 'sphere', expected 'additive', 'arc', 'combined'",
        ),
        ({"kind": "arc", "margin": 28.6}, ValueError, "margin: got 28.6, expected radians"),
        ({"scale": 0}, ValueError, "scale: got 0, expected a positive number"),
        ({"scale": "30"}, TypeError, "scale: got str, expected a number or a tensor"),
        ({"scale": np.float32("nan")}, ValueError, "scale: got nan, expected a finite number"),
        ({"scale": torch.ones(5)}, ValueError, r"scale: got shape \[5\], expected a single value"),
        ({"margin": torch.ones(5, 1)}, ValueError, r"margin: got shape \[5, 1\], .* \[B\] = \[5\]"),
        ({"margin": torch.ones(11)}, ValueError, r"margin: got shape \[11\], .* \[B\] = \[5\]"),
        ({"margin": Y}, TypeError, "margin: got dtype torch.int64, expected a floating"),
        ({"margin": torch.ones(5, device="meta")}, ValueError, "margin: got device meta"),
        ({"margin": (1, 0.3, 0.2)}, TypeError, "margin: got tuple, expected a number"),
        ({"kind": "combined"}, TypeError, r"margin: got 0.35, expected \(m1, m2, m3\)"),
        ({"kind": "combined", "margin": (0, 0.3, 0)}, ValueError, "m1: got 0, expected a positive"),
        ({"kind": "adaface"}, ValueError, "only MarginLoss has it"),
        (
            {"weight": torch.ones(5)},
            ValueError,
            r"weight: got shape \[5\], expected \[C\] = \[11\]",
        ),
        ({"weight": torch.ones(11, requires_grad=True)}, ValueError, "weight: .* no gradient"),
        ({"label_smoothing": 10}, ValueError, "label_smoothing: got 10, expected a number from 0"),
        (
            {"score_budget": -1},
            ValueError,
            "score_budget: got -1, expected a number of bytes",
        ),
        ({"process_group": "world"}, TypeError, "process_group: got 'world', expected"),
        ({"process_sizes": [(5, 11)]}, ValueError, "process_sizes: got sizes but no process_group"),
        ({"reduction": "avg"}, ValueError, "reduction: got 'avg', expected"),
        ({"backend": "cuda"}, ValueError, "backend: got 'cuda', expected 'auto' or one of"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        mk.margin_loss(**{"features": X, "class_weight": W, "labels": Y} | change)


def raw_options(backend):
    return 3.0, 1.0, 0.0, 0.2, 0, 0.0, "mean", -100, torch.float32, 1000, backend


@pytest.mark.parametrize("needs", [(True,) * 4, (False, False, True, False), (True, *[False] * 3)])
def test_opcheck(target, needs):
    features, center, weight, labels = mlff_inputs(device=target.device)
    terms = features.new_tensor([3, 1, 0, 0.2]).repeat(5, 1)
    arguments = features, center, weight, terms, labels, None, *raw_options(target.backend), *needs
    forward, backward = torch.ops.mlff.margin_loss_forward, torch.ops.mlff.margin_loss_backward
    loss, slopes, _ = forward(*arguments)
    torch.library.opcheck(forward, arguments)
    torch.library.opcheck(backward, (*arguments, slopes, loss))


def test_raw_operators_check_their_arguments():
    forward, rest = torch.ops.mlff.margin_loss_forward, (None, *raw_options("cpu"), *[False] * 4)
    with pytest.raises(TypeError, match=r"class_weight: got dtype torch\.float64"):
        forward(X, None, W.double(), None, Y, *rest)
    with pytest.raises(TypeError, match=r"labels: got dtype torch\.int32"):
        forward(X, None, W, None, Y.int(), *rest)
    with pytest.raises(ValueError, match=r"terms: got shape \[5, 3\]"):
        forward(X, None, W, X[:, :3], Y, *rest)
