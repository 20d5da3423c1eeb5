"""What every operator promises, on every back end."""

import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import mlff_kernels as mk
from mlff_kernels import native, torch_internals
from mlff_kernels.ops import repeats

from .cases import OPERATORS
from .support import assert_matches_oracle, assert_same_bits, restrided, with_gradients

close = partial(assert_close, rtol=1e-4, atol=1e-4)


def test_every_public_operator_is_here():
    functions = {name for name in mk.__all__ if inspect.isfunction(getattr(mk, name))}
    assert functions - {operator.name for operator in OPERATORS} == {"available_backends"}


def test_strides(operator, fused, target, inputs):
    for index, tensor in enumerate(inputs):
        # Back ends get the same dense tensors, so the slow one need not see every layout.
        for other in list(restrided(tensor))[:: 3 if target.interpreted else 1]:
            changed = [*inputs[:index], other, *inputs[index + 1 :]]
            assert_matches_oracle(fused, operator.eager, operator.oracle, changed)


def test_expanded_input_and_upstream_gradient(operator, fused, inputs):
    inputs[0] = inputs[0][:1].expand_as(inputs[0])
    close(
        with_gradients(lambda *x: fused(*x).sum(), inputs),
        with_gradients(lambda *x: operator.eager(*x).sum(), inputs),
    )


@pytest.mark.parametrize("half_input", [True, False])
def test_autocast(operator, fused, target, inputs, half_input):
    cast = torch.autocast(target.device, target.half)
    if half_input:
        inputs[0] = inputs[0].to(target.half)
    assert_matches_oracle(cast(fused), cast(operator.eager), operator.oracle, inputs, target.half)
    grads = with_gradients(cast(fused), inputs)[1:]
    floats = [x for x in inputs if x.is_floating_point() and operator.differentiable]
    assert [grad.dtype for grad in grads] == [x.dtype for x in floats]


def test_backward_inside_autocast(fused, target, inputs):
    cast = torch.autocast(target.device, target.half)
    assert_same_bits(cast(with_gradients)(fused, inputs), with_gradients(cast(fused), inputs))


def test_frozen_inputs(fused, target, inputs, differentiable):
    floats = [x for x in inputs if x.is_floating_point()]
    expected = with_gradients(lambda *x: fused(*x).square().sum(), inputs)
    for needs in itertools.product([False, True], repeat=len(floats)):
        if target.interpreted and 1 < sum(needs) < len(floats) - 1:
            continue
        for tensor, need in zip(floats, needs, strict=True):
            tensor.requires_grad_(need).grad = None
        loss = fused(*inputs).square().sum()
        assert loss.requires_grad == any(needs)
        if any(needs):
            (loss * with_gradients(torch.clone, [loss])[1]).backward()
        wanted = [grad if need else None for grad, need in zip(expected[1:], needs, strict=True)]
        close([x.grad for x in floats], wanted)


def test_a_repeated_call_follows_everything_that_can_change(operator, threads, monkeypatch):
    """The CPU's short way for calls like an earlier one gives the bits of the long way."""
    fused = operator.fused("auto")

    def results():
        found = []
        for batch, dtype, half, count in itertools.product(
            [(5,), (70,)], [torch.float32, torch.bfloat16], [False, True], [1, 3]
        ):
            threads(count)
            inputs = operator.inputs(batch, d=128, dtype=dtype)
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                for shift in range(2):
                    found += with_gradients(fused, [inputs[0] + shift, *inputs[1:]])
                    found.append(fused(*inputs))
        return found

    short = results()
    assert repeats.KNOWN or operator.name not in ("subspace_fuse", "margin_loss", "mlff_loss")
    monkeypatch.setattr(repeats, "kind_of", lambda *_: None)
    assert_same_bits(short, results())


def test_inference_mode(operator, fused, inputs):
    with torch.inference_mode():
        close(fused(*(x.clone() for x in inputs)), operator.eager(*inputs))


def test_backward_twice_changes_nothing(fused, inputs, differentiable):
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    output = fused(*inputs)
    upstream = torch.randn_like(output)
    before = [x.detach().clone() for x in (*inputs, output, upstream)]
    first = torch.autograd.grad(output, floats, upstream, retain_graph=True)
    assert_same_bits(first, torch.autograd.grad(output, floats, upstream))
    assert_same_bits(before, [*inputs, output, upstream])


def test_weights_changed_through_data_are_seen(operator, fused, inputs):
    fused(*inputs)
    inputs[1].data.add_(0.1)
    close(fused(*inputs), operator.eager(*inputs))


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(fused, inputs, reentrant, differentiable):
    def gradients(function):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        function(*leaves).square().sum().backward()
        return [x.grad for x in leaves]

    assert_same_bits(
        gradients(partial(checkpoint, fused, use_reentrant=reentrant)), gradients(fused)
    )


def test_python_threads(operator, fused, target):
    if target.interpreted:
        pytest.skip("Triton's interpreter is not thread-safe")
    jobs = [operator.inputs((50 * (i + 1),), d=96, device=target.device) for i in range(4)]
    expected = [with_gradients(fused, job) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(partial(with_gradients, fused), jobs * 5))
    for a, b in zip(found, expected * 5, strict=True):
        assert_same_bits(a, b)


def test_deterministic(operator, fused, target, deterministic):
    inputs = operator.inputs((40 if target.interpreted else 3000,), d=96, device=target.device)
    assert_same_bits(with_gradients(fused, inputs), with_gradients(fused, inputs))


def test_compile_fullgraph(operator, fused, target):
    torch.compiler.reset()
    # Inductor sees the same operator whatever serves it, and takes seconds.
    compiler = "inductor" if target.backend == "cpu" or target.device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda *x: fused(*x) * 2, fullgraph=True, backend=compiler)
    for batch in (5, 8):  # the second size recompiles with a symbolic batch
        inputs = operator.inputs((batch,), device=target.device)
        close(with_gradients(compiled, inputs), with_gradients(lambda *x: fused(*x) * 2, inputs))
    with torch.profiler.profile() as profile:
        close(compiled(*inputs), operator.eager(*inputs) * 2)
    assert any(event.name.startswith("mlff::") for event in profile.events())


def test_compile_under_autocast(operator):
    torch.compiler.reset()
    fused, cast = operator.fused("auto"), torch.autocast("cpu", torch.bfloat16)
    compiled = cast(torch.compile(fused, fullgraph=True, backend="aot_eager"))
    inputs = operator.inputs()
    assert_close(with_gradients(compiled, inputs), with_gradients(cast(fused), inputs))


def test_gradcheck(operator, differentiable):
    inputs = operator.inputs((3,), d=5, dtype=torch.float64)
    inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
    fused = operator.fused("cpu")
    assert torch.autograd.gradcheck(fused, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(fused, inputs, fast_mode=True)


def test_second_derivative_with_dependent_inputs(operator, fused, inputs, differentiable):
    def penalty(function, features, weight, *rest):
        output = function(features * weight.mean().exp(), weight, *rest)
        return torch.autograd.grad(output.square().mean(), weight, create_graph=True)[0]

    close(
        with_gradients(partial(penalty, fused), inputs),
        with_gradients(partial(penalty, operator.eager), inputs),
    )


def test_torch_func_and_forward_mode(operator, fused, inputs, differentiable):
    features, *rest = inputs
    tangent = torch.randn_like(features)

    def transformed(function):
        def of_features(x):
            return function(x, *rest)

        with forward_ad.dual_level():
            dual = forward_ad.unpack_dual(of_features(forward_ad.make_dual(features, tangent)))
        return (
            dual.tangent,
            torch.func.grad(lambda x: of_features(x).square().sum())(features),
            torch.func.vmap(of_features)(torch.stack([features, tangent])),
            torch.func.jvp(of_features, (features,), (tangent,)),
        )

    close(transformed(fused), transformed(operator.eager))


@pytest.mark.filterwarnings("ignore")
def test_export_and_tracing_see_standard_operators(operator):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return operator.fused("auto")(*inputs)

    inputs = tuple(operator.inputs())
    other = (inputs[0] + 1, *inputs[1:])
    exported = torch.export.export(Model(), inputs)
    assert "ops.mlff" not in exported.graph_module.code
    close(exported.module()(*other), operator.eager(*other))
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 no longer has it
        close(torch.jit.trace(Model(), inputs)(*other), operator.eager(*other))


def test_dispatch_modes_see_the_raw_operator(operator):
    inputs = operator.inputs()
    graph = make_fx(lambda *x: operator.fused("cpu")(*x))(*inputs)
    assert "ops.mlff" in graph.code
    close(graph(inputs[0] + 1, *inputs[1:]), operator.eager(inputs[0] + 1, *inputs[1:]))


def test_tensors_without_memory(operator):
    fused, inputs = operator.fused("auto"), operator.inputs()
    shape = operator.eager(*inputs).shape
    assert fused(*(x.to("meta") for x in inputs)).shape == shape
    with torch._subclasses.FakeTensorMode() as mode:
        assert fused(*map(mode.from_tensor, inputs)).shape == shape


def test_lazy_zero_gradient(operator, differentiable):
    fused, inputs = operator.fused("auto"), operator.inputs()
    fused(inputs[0].requires_grad_(), *inputs[1:]).sgn().sum().backward()  # sends a lazy zero
    assert not inputs[0].grad.any()


def test_the_reference_takes_over_if_a_private_name_is_gone(operator, monkeypatch):
    monkeypatch.setattr(torch_internals, "INTACT", False)
    monkeypatch.setattr(native, "cpu", None)
    assert_matches_oracle(operator.fused("cpu"), operator.eager, operator.oracle, operator.inputs())


def test_freed_storage_is_an_error(operator):
    inputs = operator.inputs()
    inputs[1].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage has been freed"):
        operator.fused("cpu")(*inputs)


@pytest.mark.parametrize(
    ("backend", "device", "message"),
    [
        ("fast", "cpu", "backend: got 'fast', expected 'auto' or one of"),
        ("cpu", "meta", "backend 'cpu' cannot serve .* on meta: it needs tensors on the CPU"),
        ("triton", "meta", "backend 'triton' cannot serve .*: (it needs .* GPU|Triton is not)"),
    ],
)
def test_naming_an_unfit_backend(operator, backend, device, message):
    with pytest.raises(ValueError, match=message):
        operator.fused(backend)(*operator.inputs(device=device))
