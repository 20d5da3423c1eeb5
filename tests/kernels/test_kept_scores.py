"""The losses keep scores for the backward pass where that is free, or within their budget."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import mlff_kernels as mk
from mlff_kernels import native
from mlff_kernels.ops import loss_steps
from mlff_kernels.ops.margin_loss import cpu
from mlff_kernels.ops.margin_loss import torch as plain

from .cases import margin_inputs, mlff_inputs
from .support import assert_same_bits, peak_bytes, with_gradients

NOT_OFFERED = {"cuda", "library"}


@pytest.fixture
def large():
    """Class weights of 10 MB, and scores of 15 MB."""
    features, weight, labels = margin_inputs((192,), 128, 20_000)
    return features.requires_grad_(), weight.requires_grad_(), labels


@pytest.mark.parametrize("compiler", [None, "inductor"])
@pytest.mark.parametrize("budget", [0, 2 << 20, 1 << 30])
def test_memory_through_backward(large, budget, compiler, monkeypatch):
    loss = partial(mk.margin_loss, score_budget=budget)
    if compiler:
        torch.compiler.reset()
        loss = torch.compile(loss, fullgraph=True)
        torch.autograd.grad(loss(*large), large[:2])
    monkeypatch.setattr(cpu, "score", None)  # which a backward pass that lost the scores calls
    extra = peak_bytes(lambda: loss(*large).backward()) - large[1].nbytes
    assert 0 <= extra - min(budget, 20_000 * 64 * 4) < 300_000


def test_nothing_is_kept_without_a_backward_pass(large):
    with torch.no_grad():
        assert peak_bytes(lambda: mk.margin_loss(*large)) < 50_000
    scale = torch.tensor(30.0, requires_grad=True)
    frozen = [x.detach() for x in large]
    assert peak_bytes(lambda: mk.margin_loss(*frozen, scale=scale).backward()) < 50_000


def test_checkpointing_frees_them(large):
    def three_losses(loss):
        return peak_bytes(lambda: [loss(*large) for _ in range(3)])

    lean = three_losses(partial(checkpoint, mk.margin_loss, use_reentrant=False))
    assert three_losses(mk.margin_loss) == pytest.approx(3 * lean, rel=0.01)


def test_frozen_class_weights_use_only_the_budget(large):
    large[1].requires_grad_(False)
    peak = peak_bytes(lambda: mk.margin_loss(*large, score_budget=1 << 20).backward())
    assert 0 <= peak - (1 << 20) < 300_000


@pytest.mark.parametrize(
    ("d", "budget", "kept"), [(64, 0, 1), (16, 0, 1 / 4), (16, 64 * 1024, 1 / 2)]
)
@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_which_scores_are_computed_again(backend, threads, monkeypatch, d, budget, kept):
    """Class weights that change behind autograd's back show whose scores are computed again."""
    threads(1)
    monkeypatch.setattr("mlff_kernels.ops.layout.CPU_BLOCK_VALUES", 64 * 64)
    features, weight, labels = margin_inputs((64,), d, 1024)
    fused = partial(mk.margin_loss, scale=1, backend=backend, score_budget=budget)
    [expected] = torch.autograd.grad(fused(features, weight.requires_grad_(), labels), weight)
    loss = fused(features, weight, labels)
    weight.data.neg_()  # which leaves a gradient alone, if its scores are not negated too
    loss.backward()
    if backend == "cpu":  # it takes the part along w from the scores, so only the rest is compared
        unit = mk.reference.normalize(weight.detach())
        weight.grad -= unit * (unit * weight.grad).sum(1, keepdim=True)
    unchanged = (weight.grad - expected).norm(dim=1) < 1e-4 * expected.norm(dim=1)
    assert unchanged.tolist() == [index < kept * 1024 for index in range(1024)]


def test_three_products_on_the_features_rows_only():
    features, center, weight, labels = mlff_inputs((8,), 64, 300, n=4)
    inputs = loss_steps.Inputs(features, center, weight, None, labels, None)
    options = loss_steps.Options(30, 1, 0, 0.3, 0, 0, "mean", -100, torch.float32, 0, "torch")
    needs = loss_steps.Needs(True, True, True, False)
    results = loss_steps.allocate_results(inputs, options, needs)
    with FlopCounterMode(display=False) as counter:
        summaries, kept = plain.score(inputs, options, needs)
        plain.finish(summaries, loss_steps.Targets.of(inputs), options, results)
        plain.gradients(inputs, options, needs, kept, results.slopes, torch.ones(()))
    assert counter.get_total_flops() == 3 * 2 * (8 * 5) * 64 * 300


def test_several_losses_alive_and_accumulated(target):
    features, center, weight, labels = mlff_inputs((6,), classes=140, device=target.device)

    def accumulated(loss):
        leaves = [x.clone().requires_grad_() for x in (features, center, weight)]
        losses = [loss(leaves[0] + shift, *leaves[1:], labels.roll(shift)) for shift in range(3)]
        (losses[0] + losses[2]).backward()
        losses[1].backward()
        return [x.grad for x in leaves]

    fused = partial(mk.mlff_loss, backend=target.backend)
    assert_close(accumulated(fused), accumulated(mk.reference.mlff_loss), rtol=1e-4, atol=1e-4)


def test_saved_tensors_that_were_moved(target):
    inputs = mlff_inputs(classes=140, device=target.device)
    fused = partial(mk.mlff_loss, backend=target.backend)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        found = with_gradients(fused, inputs)
    assert_same_bits(found, with_gradients(fused, inputs))


def test_threads_and_instructions_may_change_between_the_passes(large, threads):
    expected = torch.autograd.grad(mk.reference.margin_loss(*large), large[:2])
    threads(3)
    loss, before = mk.margin_loss(*large, score_budget=1 << 20), native.cpu.instruction_set()
    threads(2)
    native.cpu.use_instruction_set("portable")
    try:
        assert_close(torch.autograd.grad(loss, large[:2]), expected)
    finally:
        native.cpu.use_instruction_set(before)
