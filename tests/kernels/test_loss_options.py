"""Margins, scales, loss weights and smoothing, in the functions and in MarginLoss."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.backends.common import aot_autograd
from torch.nn.functional import cross_entropy, normalize, one_hot
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import mlff_kernels as mk

from . import oracle
from .cases import margin_inputs, mlff_inputs
from .support import assert_matches_oracle, with_gradients

NOT_OFFERED = {"cuda", "library"}


def with_terms(module, name, kind, **options):
    """The loss as a function of its inputs, then the scale, then the margin's terms, stacked."""

    def loss(*tensors):
        *inputs, scale, terms = tensors
        margin = tuple(terms.unbind()) if kind == "combined" else terms[1]
        return getattr(module, name)(*inputs, scale=scale, margin=margin, kind=kind, **options)

    return loss


@st.composite
def problems(draw, dtypes, device="cpu"):
    batch, classes = draw(st.integers(8, 24)), draw(st.integers(2, 150))
    name, dtype = draw(st.sampled_from(["margin", "mlff"])), draw(st.sampled_from(dtypes))
    sizes = (batch,), draw(st.integers(8, 70)), classes, draw(st.integers(0, 3))
    inputs = {"margin": margin_inputs, "mlff": mlff_inputs}[name](*sizes, dtype, device)
    features, weight, labels = inputs[0], inputs[-2], inputs[-1]
    features[0] = 0.1 * features[0] - weight[labels[0]] / weight[labels[0]].std()  # past π
    labels[1] = draw(st.sampled_from([0, -100]))
    generator = torch.Generator().manual_seed(batch)
    terms = torch.rand(3, batch, generator=generator) / 2 + torch.tensor([[0.8], [0.1], [0]])
    terms = terms if draw(st.booleans()) else terms[:, 0]
    loss_weight = torch.rand(classes, generator=generator).to(device) + 0.1
    options = {
        "kind": draw(st.sampled_from(["additive", "arc", "combined"])),
        "weight": draw(st.sampled_from([None, loss_weight])),
        "label_smoothing": draw(st.sampled_from([0, 0.1, 1])),
        "reduction": draw(st.sampled_from(["mean", "sum", "none"])),
    }
    scale, wide = torch.tensor(draw(st.sampled_from([2.0, 30.0]))), mk.reference.widened(dtype)
    return f"{name}_loss", [*inputs, scale.to(device, wide), terms.to(device, wide)], options


def test_every_option_matches_the_oracle(build):
    @given(problems(build.dtypes, build.device))
    @settings(max_examples=12 if build.interpreted else 25)
    def check(problem):
        name, inputs, options = problem
        fused = with_terms(mk, name, backend=build.backend, **options)
        eager, exact = (with_terms(x, name, **options) for x in (mk.reference, oracle))
        assert_matches_oracle(fused, eager, exact, inputs)

    check()


@given(problems([torch.float64]))
def test_so_does_the_reference(problem):
    name, inputs, options = problem
    expected = with_gradients(with_terms(oracle, name, **options), inputs)
    assert_close(with_gradients(with_terms(mk.reference, name, **options), inputs), expected)
    routed = with_terms(mk, name, backend="reference", **options)
    assert_close(with_gradients(routed, inputs), expected)


def test_each_sample_gets_its_own_margin():
    features, weight, labels = margin_inputs()
    margins = torch.linspace(0, 0.8, 5)
    for function in mk.margin_loss, mk.reference.margin_loss:
        alone = [
            function(x[None], weight, y[None], margin=m.item())
            for x, y, m in zip(features, labels, margins, strict=True)
        ]
        found = function(features, weight, labels, margin=margins, reduction="none")
        assert_close(found, torch.stack(alone))


def test_combined_margin_by_hand(target):
    # θ is 60° to the true class and 30° to the other.
    features, labels = torch.tensor([[1, 3**0.5]], device=target.device), torch.tensor([0])
    options = {
        "scale": 4,
        "kind": "combined",
        "margin": (1.35, 0.3, 0.2),
        "backend": target.backend,
    }
    loss = mk.margin_loss(features, torch.eye(2).to(features), labels.to(target.device), **options)
    own = math.cos(1.35 * math.pi / 3 + 0.3) - 0.2
    assert loss.item() == pytest.approx(math.log1p(math.exp(4 * (3**0.5 / 2 - own))))


def test_numpy_scalars():
    inputs = margin_inputs()
    plain = {"scale": 16, "margin": 0.25, "label_smoothing": 0.125, "ignore_index": 3}
    kinds = np.int32, np.float32, np.float32, np.int64
    scalars = {key: kind(value) for (key, value), kind in zip(plain.items(), kinds, strict=True)}
    for function in mk.margin_loss, mk.reference.margin_loss:
        assert function(*inputs, **scalars) == function(*inputs, **plain)
    module = mk.MarginLoss(24, 11, **scalars)
    module.load_state_dict({"weight": inputs[1]})
    assert module(inputs[0], inputs[2]) == mk.margin_loss(*inputs, **plain)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_close(compiled(inputs[0], inputs[2]), mk.margin_loss(*inputs, **plain))


def count_graphs(function, calls, dynamic):
    graphs = []

    def compiler(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=compiler, bw_compiler=lambda x, _: x)
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
    for arguments in calls:
        assert_close(compiled(*arguments), function(*arguments))
    return len(graphs)


@pytest.mark.filterwarnings("ignore:.*boxed")
@pytest.mark.parametrize("kind", ["additive", "arc"])
@pytest.mark.parametrize(
    ("number", "dynamic"), [(float, True), (np.float32, None), (torch.tensor, None)]
)
def test_a_schedule_compiles_once(kind, number, dynamic):
    features, weight, labels = margin_inputs()

    def loss(scale, margin):
        return mk.margin_loss(features, weight, labels, scale=scale, margin=margin, kind=kind)

    weight.requires_grad_()
    steps = [(number(10.0 + step), number(0.1 + step / 50)) for step in range(12)]
    assert count_graphs(loss, steps, dynamic) == 1


@pytest.mark.filterwarnings("ignore:.*boxed")
def test_so_does_one_on_the_module():
    (features, _, labels), module = margin_inputs(), mk.MarginLoss(24, 11, kind="arc")

    def steps():
        for step in range(12):
            module.scale, module.margin = 10.0 + step, 0.1 + step / 50
            yield features, labels

    assert count_graphs(module, steps(), dynamic=True) == 1


def test_module_learns_its_scale_and_margins_and_keeps_its_state_dict():
    features, weight, labels = margin_inputs()
    assert list(mk.MarginLoss(24, 11, loss_weight=torch.ones(11)).state_dict()) == ["weight"]
    scale, m2 = (torch.nn.Parameter(torch.tensor(x)) for x in (20.0, 0.3))
    options = {
        "scale": scale,
        "margin": (1.0, m2, torch.tensor(0.2)),
        "kind": "combined",
        "label_smoothing": 0.1,
    }
    module = mk.MarginLoss(24, 11, loss_weight=weight[:, 0].abs(), **options).double()
    assert {id(x) for x in module.parameters()} == {id(module.weight), id(scale), id(m2)}
    exact = oracle.margin_loss(
        features.double(), module.weight, labels, weight=module.loss_weight, **options
    )
    found = module(features.double(), labels)
    assert_close(*(torch.autograd.grad(x, list(module.parameters())) for x in (found, exact)))
    swapped = torch.func.functional_call(module, {"m2": m2 + 1}, (features.double(), labels))
    assert_close(
        swapped, module(features.double(), labels, margin=(1.0, m2 + 1, options["margin"][2]))
    )
    module.scale, module.margin = 5.0, (1.0, 0.1, 0.1)
    assert list(module.state_dict()) == ["weight"]


@pytest.mark.parametrize("kind", ["additive", "arc", "adaface"])
def test_logits(kind):
    torch.manual_seed(1)  # seed 0 would make the class vectors multiples of the features
    features, _, labels = margin_inputs()
    module = mk.MarginLoss(24, 11, scale=8, kind=kind, label_smoothing=0.1).eval()
    labels[0] = -100
    assert_close(module.logits(features), 8 * normalize(features) @ normalize(module.weight).T)
    logits = module.logits(features, labels)
    assert_close(cross_entropy(logits, labels, label_smoothing=0.1), module(features, labels))
    assert_close(logits[0], module.logits(features)[0])
    given = {"scale": 3, "margin": torch.rand(5)}
    logits = module.logits(features, labels, **given)
    assert_close(
        cross_entropy(logits, labels, label_smoothing=0.1), module(features, labels, **given)
    )
    with pytest.raises(
        ValueError, match=r"features: got shape \[5, 3\], expected \[B, dim\] = \[B, 24"
    ):
        module.logits(features[:, :3])
    with pytest.raises(ValueError, match="backend: got 'fast'"):
        mk.MarginLoss(24, 11, backend="fast")


def test_mixup_is_two_calls():
    (features, _, first), module = margin_inputs(), mk.MarginLoss(24, 11, margin=0)
    second = first.roll(1)
    soft = 0.7 * one_hot(first, 11) + 0.3 * one_hot(second, 11)
    mixed = 0.7 * module(features, first) + 0.3 * module(features, second)
    assert_close(mixed, cross_entropy(module.logits(features), soft))


def adaface_oracle(features, weight, labels, mean, std):
    quality = ((features.detach().norm(dim=1) - mean) / (std / 0.333)).clamp(-1, 1)
    margin = -0.4 * quality, 0.4 * quality + 0.4
    return oracle.margin_loss(features, weight, labels, scale=16, margin=margin, kind="adaface")


def test_adaface_follows_its_paper(target):
    features, weight, labels = margin_inputs((12,), device=target.device)
    # A long feature beside its class and a short one opposite its own leave [0, π].
    features[0] = 9 * (0.02 * features[0] + normalize(weight)[labels[0]])
    features[1] = 0.02 * features[1] - normalize(weight)[labels[1]]
    labels[2] = -100
    norms = features.cpu().double().norm(dim=1)[labels.cpu() >= 0]
    mean, std = 0.99 * 5 + 0.01 * norms.mean().item(), 0.99 * 1 + 0.01 * norms.std().item()

    def step(backend, features, weight, labels):
        options = {"scale": 16, "margin": 0.4, "kind": "adaface", "device": features.device}
        module = mk.MarginLoss(24, 11, backend=backend, **options)
        module.running_mean.fill_(5), module.running_std.fill_(1)
        loss = torch.func.functional_call(module, {"weight": weight}, (features, labels))
        state = copy.deepcopy(module).state_dict()
        assert [state["running_mean"].item(), state["running_std"].item()] == pytest.approx(
            [mean, std]
        )
        return loss

    exact = partial(adaface_oracle, mean=mean, std=std)
    inputs = [features, weight, labels]
    assert_matches_oracle(partial(step, target.backend), partial(step, "reference"), exact, inputs)


def test_adaface_statistics_survive_odd_batches():
    (features, _, labels), module = margin_inputs(), mk.MarginLoss(24, 11, kind="adaface")

    def statistics():
        return module.running_mean.item(), module.running_std.item()

    module.eval()(features, labels)
    module.train()(features[:0], labels[:0])
    module(features * math.inf, labels)
    with pytest.raises(IndexError):
        module(features, labels + 11)
    assert statistics() == (20, 100)
    module(features[:1], labels[:1])
    assert statistics() == (pytest.approx(19.8 + features[0].norm().item() / 100), 100)


def test_adaface_statistics_move_in_a_bfloat16_module():
    features, _, labels = margin_inputs(dtype=torch.bfloat16)
    module = mk.MarginLoss(24, 11, kind="adaface").bfloat16()
    for _ in range(10):
        module(4.25 * features, labels)
    mean = (4.25 * features).double().norm(dim=1).mean().item()
    assert module.running_mean.item() == pytest.approx(mean + 0.99**10 * (20 - mean), rel=1e-5)


@pytest.mark.parametrize("wrap", ["checkpoint", "compile"])
def test_adaface_counts_a_step_once(wrap):
    (features, _, labels), module = margin_inputs(), mk.MarginLoss(24, 11, kind="adaface")
    twin = copy.deepcopy(module)
    wrapped = partial(checkpoint, twin, use_reentrant=False)
    if wrap == "compile":
        wrapped = torch.compile(twin, fullgraph=True, backend="aot_eager")
    assert_close(*(with_gradients(x, [features, labels]) for x in (wrapped, module)))
    assert_close(twin.state_dict(), module.state_dict())
