"""How "auto" earns its choice on a GPU. The CPU stands in for the card, and planted back ends for
the kernels: each is the `torch` one with a fault, or with a different speed."""

import json
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import mlff_kernels as mk
from mlff_kernels import __main__ as self_check
from mlff_kernels import backends
from mlff_kernels.ops import choice_cache, choosing, gpu, routes, trials
from mlff_kernels.ops.routes import Route

from .cases import OPERATORS, fusion_inputs
from .support import assert_matches_oracle, assert_same_bits, with_gradients

PACKAGES = "subspace_fuse", "margin_loss", "center_weights", "top_classes"
STEPS = "forward", "backward", "score", "finish", "gradients"
SECONDS = {"torch": 2, "slow": 3}  # on the card's clock; any other back end takes 1
CPU = torch.device("cpu")


class Card:
    """Triton's tilings behave as `tilings` say, and the CUDA back end as `cuda` does."""

    def __init__(self, monkeypatch):
        self.tilings, self.cuda, self.calls, self.clock = ["right"], "slow", Counter(), 0
        obstacle = backends._obstacle
        monkeypatch.setattr(backends, "INTERPRETING", False)
        monkeypatch.setattr(
            backends,
            "_obstacle",
            lambda name, *x: {"cpu": "absent", "triton": None, "cuda": None}.get(
                name, obstacle(name, *x)
            ),
        )
        monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=lambda: self.clock))
        for package in PACKAGES:
            plain = routes.backend_module(package, "torch")
            for backend in "triton", "cuda", "torch":
                steps = {x: partial(self.step, backend, getattr(plain, x, None)) for x in STEPS}
                module = SimpleNamespace(candidates=lambda _: range(len(self.tilings)), **steps)
                monkeypatch.setitem(sys.modules, f"mlff_kernels.ops.{package}.{backend}", module)
        self.restart()

    def restart(self):
        """As a new process would start."""
        for cache in backends._remembered_choice, routes.backend_module, routes.kernels_of:
            cache.cache_clear()
        for memory in choosing._chosen, choosing._reported, self.calls:
            memory.clear()

    def step(self, backend, function, *arguments, tiling=0):
        behaviour = {"triton": self.tilings[tiling], "cuda": self.cuda}.get(backend, backend)
        self.calls[Route(backend, tiling)] += 1
        self.clock += SECONDS.get(behaviour, 1)
        if behaviour == "uncompilable":
            raise RuntimeError("Failed to find C compiler")
        if behaviour == "hungry":
            raise torch.OutOfMemoryError
        spoils = behaviour == "wrong" or (
            behaviour == "wrong backward" and function.__name__ in ("backward", "gradients")
        )
        if spoils and hasattr(arguments[0], "features"):
            features = arguments[0].features
            arguments = arguments[0]._replace(features=features + 0.02), *arguments[1:]
        return function(*arguments)

    def route_of(self, call):
        self.calls.clear()
        call()
        [route] = self.calls
        return route


@pytest.fixture
def card(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFF_CACHE_DIR", str(tmp_path))
    card = Card(monkeypatch)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        yield card
    card.restart()


def fuse():
    return with_gradients(mk.subspace_fuse, fusion_inputs())


def check(operator):
    inputs = operator.inputs()
    assert_matches_oracle(operator.fused("auto"), operator.eager, operator.oracle, inputs)
    return partial(with_gradients, operator.fused("auto"), inputs)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "gave wrong numbers"),
        ("wrong backward", "gave wrong numbers"),
        ("uncompilable", "failed with RuntimeError: Failed to find C compiler"),
    ],
)
@pytest.mark.parametrize(
    ("others", "winner"), [([], "torch"), (["slow", "right"], "triton, tiling 2")]
)
def test_a_faulty_kernel_is_dropped_and_named_once(card, operator, fault, reason, others, winner):
    if fault == "wrong backward" and not operator.differentiable:
        pytest.skip("it has no backward pass")
    card.tilings = [fault, *others]
    with pytest.warns(
        RuntimeWarning, match=f"does not use triton, tiling 0, which {reason}"
    ) as said:
        call = check(operator)
    assert str(card.route_of(call)) == winner and len(said) == 1


@pytest.mark.parametrize(
    ("tilings", "cuda", "winner"),
    [(["slow"], "slow", "torch"), (["slow"], "right", "cuda"), (["right"], "slow", "triton")],
)
def test_the_fastest_serves(card, tilings, cuda, winner):
    card.tilings, card.cuda = tilings, cuda
    assert card.route_of(check(OPERATORS[0])).backend == winner


def test_a_real_delay_is_measured(card, monkeypatch):
    monkeypatch.setattr(trials, "time", time)
    for backend in "triton", "cuda":
        module = sys.modules[f"mlff_kernels.ops.subspace_fuse.{backend}"]
        module.forward = lambda *x, step=module.forward, **y: (time.sleep(0.03), step(*x, **y))
    fuse()
    assert card.route_of(fuse) == routes.TORCH


def test_a_named_back_end_never_falls_back(card):
    card.tilings = ["wrong", "uncompilable"]
    with pytest.raises(RuntimeError, match=r"cannot run on cpu: .*wrong numbers.*C compiler"):
        mk.subspace_fuse(*fusion_inputs(), backend="triton")


@pytest.mark.parametrize("between_the_passes", [False, True])
def test_a_route_that_fails_later_is_replaced(card, operator, differentiable, between_the_passes):
    check(operator)

    def failing(*inputs):
        card.tilings = ["right" if between_the_passes else "uncompilable"]
        output = operator.fused("auto")(*inputs)
        card.tilings = ["uncompilable"]
        return output

    inputs = operator.inputs()
    with pytest.warns(RuntimeWarning, match="C compiler"):
        found = with_gradients(failing, inputs)
    assert_same_bits(found, with_gradients(operator.fused("torch"), inputs))
    assert card.route_of(lambda: with_gradients(failing, inputs)) == routes.TORCH


def test_the_choice_is_stored_by_card_and_versions(card, monkeypatch):
    card.tilings = ["slow", "right"]
    fuse()
    card.tilings = ["right", "slow"]
    card.restart()
    assert card.route_of(fuse) == Route("triton", 1)
    monkeypatch.setattr(choice_cache, "setting", lambda _: "another card")
    card.restart()
    fuse()
    assert card.route_of(fuse) == Route("triton", 0)


def test_ranks_that_choose_at_once_follow_the_first(card):
    problem = SimpleNamespace(dtype=torch.float32)
    first, second = (choice_cache.Entry("x", ("torch",), CPU, problem) for _ in range(2))
    choices = [choice_cache.Choice(Route("triton", tiling), []) for tiling in range(2)]
    assert first.read() is second.read() is None
    assert first.write(choices[0]) == second.write(choices[1]) == choices[0]


@pytest.mark.parametrize(
    "damage", ["", "[]", "\0\xff", "[" * 10**5, "route", "folder"], ids=range(6)
)
def test_a_damaged_cache_is_harmless(card, damage):
    expected = fuse()
    [file] = choice_cache.folder().iterdir()
    stored = json.loads(file.read_text())
    stored["content"]["route"] = ["triton", 7]
    file.unlink()
    file.mkdir() if damage == "folder" else file.write_text(
        json.dumps(stored) if damage == "route" else damage
    )
    card.restart()
    assert_same_bits(fuse(), expected)
    assert card.route_of(fuse) == Route("triton")
    assert len(choice_cache.stored_choices(CPU)) == (damage != "folder")


def test_so_is_one_that_cannot_be_written(card, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MLFF_CACHE_DIR", str(tmp_path / "file"))
    assert card.route_of(check(OPERATORS[0])) == Route("triton")


def test_choosing_disturbs_nothing(card, operator):
    inputs = [x.requires_grad_(x.is_floating_point()) for x in operator.inputs()]
    before, state = [x.detach().clone() for x in inputs], torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        operator.fused("auto")(*inputs)
        assert torch.is_autocast_enabled("cpu") and torch.is_grad_enabled()
    assert choice_cache.stored_choices(CPU) and torch.equal(state, torch.get_rng_state())
    assert_same_bits(inputs, before)
    assert all(x.grad is None for x in inputs)


def test_samples_are_bounded_and_like_calls_share_a_choice():
    from mlff_kernels.ops.loss_steps import Inputs, Needs, Options, Problem

    def problem(batch, classes):
        new = partial(torch.empty, device="meta")
        inputs = Inputs(new(batch, 5, 512), new(512), new(classes, 512), None, new(batch), None)
        options = Options(30, 1, 0, 0.3, 0, 0, "mean", -100, torch.bfloat16, 0, "auto")
        return Problem.of(inputs, options, Needs(True, True, True, False))

    assert problem(70_000, 10**7) == problem(2000, 10**5)
    assert problem(70_000, 10**7)[:4] == (614, (5,), 512, 5464)
    assert problem(100, 2000) == problem(128, 2100)


def test_nothing_is_tried_during_graph_capture(card, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "is_capturing", lambda _: True)
        assert card.route_of(fuse) == routes.TORCH and card.calls.total() == 2
    fuse()
    card.restart()
    monkeypatch.setattr(gpu, "is_capturing", lambda _: True)
    assert card.route_of(fuse) == Route("triton")


def test_deterministic_mode_ignores_timings(card, request):
    card.tilings = ["slow", "right"]
    fuse()
    request.getfixturevalue("deterministic")
    fuse()
    assert card.route_of(fuse) == Route("triton", 0)


def test_lack_of_memory_is_not_held_against_a_route(card):
    card.tilings = ["hungry"]
    assert card.route_of(check(OPERATORS[0])) == routes.TORCH
    assert not choice_cache.stored_choices(CPU)


def test_threads_share_one_trial(card):
    fuse()
    once = card.calls.total()
    next(choice_cache.folder().iterdir()).unlink()
    card.restart()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fuse(), range(4)))
    assert card.calls.total() == once + 3 * 2
    assert_same_bits(results[0], results[-1])


def test_the_choice_is_made_when_compiled_code_runs(card, operator):
    if operator.name == "center_weights":
        pytest.skip("the compiler fuses its reference")
    torch.compiler.reset()
    card.tilings, inputs = ["wrong", "right"], operator.inputs()
    compiled = torch.compile(operator.fused("auto"), fullgraph=True, backend="aot_eager")
    with pytest.warns(RuntimeWarning, match="wrong numbers"):
        assert_matches_oracle(compiled, operator.eager, operator.oracle, inputs)
    assert card.route_of(lambda: with_gradients(compiled, inputs)) == Route("triton", 1)


def test_the_self_check_says_what_was_chosen_and_why(card, capsys):
    card.tilings = ["wrong", "right"]
    with pytest.warns(RuntimeWarning):
        fuse()
    self_check.show_choices(CPU)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[-5].startswith("subspace_fuse: Problem(samples=16, n=3, d=24, k=3, f=7")
    assert lines[-4].startswith("triton, tiling 0 gave wrong numbers, off by")
    assert lines[-3:] == [
        "chosen triton, tiling 1 right, 2,000,000 µs",
        "cuda right, 6,000,000 µs",
        "torch right, 4,000,000 µs",
    ]


def test_the_real_kernels_pass_their_trial(operator, target, monkeypatch):
    """A trial that was too strict would drop right kernels, and nobody would see wrong numbers."""
    if target.backend != "triton":
        pytest.skip("this is about Triton")
    outcomes = []

    def choose(key, kind, backend, device, problem):
        outcomes.extend(trials.try_routes(kind.name, [backend], device, problem, timed=False))
        return routes.TORCH

    monkeypatch.setattr(choosing, "_choose", choose)
    inputs = operator.inputs(device=target.device)
    operator.fused("triton")(inputs[0].requires_grad_(), *inputs[1:])
    with torch.autocast(target.device, target.half):
        operator.fused("triton")(*inputs)
    assert outcomes == [trials.Outcome(Route("triton"))] * 2
