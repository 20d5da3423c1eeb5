"""center_weights: equations 4 and 7.

A back end has `forward(inputs, weights)` and `backward(inputs, grad, gradients)`. It gets
contiguous tensors, and fills every output that is not None. The weights and their gradient are
float32, or float64 if the features are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ... import reference
from ...backends import choose_backend
from ...checks import (
    autocast_dtype,
    check_center,
    check_exactly,
    check_operands,
    check_tensor,
    shape_error,
)
from .. import choosing
from ..dispatch import (
    backward_needs_reference,
    check_launch,
    needs_reference,
    raw_operator,
    reference_gradients,
)
from ..layout import empty_dense
from ..routes import Operator, Sample, draw, ragged, sample_size

OPERATOR = Operator("center_weights", ("cpu", "triton", "torch", "reference"))
SAMPLE_VALUES = 1 << 22


class Inputs(NamedTuple):
    features: Tensor
    center: Tensor


class Needs(NamedTuple):
    needs_features: bool
    needs_center: bool


class Gradients(NamedTuple):
    features: Tensor | None
    center: Tensor | None


def center_weights(features: Tensor, center: Tensor, *, backend: str = "auto") -> Tensor:
    """How near each feature is to a centre: exp(-|F - DM|² / d), equations 4 and 7.

    Args:
        features: [..., d].
        center: [d].
        backend: "auto", "cpu", "triton", "torch" or "reference".

    Returns:
        [...], from 0 to 1, in the wider of the inputs' dtypes.
    """
    check_tensor("features", features)
    inputs = Inputs(features, center)
    _check_inputs(inputs, mixed=autocast_dtype(features) is not None)
    chosen = choose_backend(backend, features.device, features.dtype, OPERATOR.backends)
    if (
        chosen == "reference"
        or not features.numel()
        or needs_reference(features, center)
        or (backend == "auto" and _reference_is_faster(features))
    ):
        weights = _eager(features, center)
    elif torch.is_grad_enabled() and (features.requires_grad or center.requires_grad):
        weights = CenterWeights.apply(features, center, chosen)
    else:
        weights = raw_forward(inputs, chosen)
    if features.dtype is center.dtype is weights.dtype:
        return weights
    return weights.to(torch.promote_types(features.dtype, center.dtype))


def _reference_is_faster(features: Tensor) -> bool:
    # The compiler fuses the reference as well as we do, without a call back into Python. And
    # vectors narrower than a register cost the CPU kernel as much as wider ones.
    return is_dynamo_compiling() or (
        features.shape[-1] < 16 and features.is_cpu and features.numel() > 2048
    )


def _eager(features: Tensor, center: Tensor) -> Tensor:
    return reference.center_weights(reference.widen(features), center)


def _check_inputs(inputs: Inputs, mixed: bool) -> None:
    if not inputs.features.ndim:
        raise shape_error("features", inputs.features, "[..., d]")
    check_center("center", inputs.center, inputs.features)
    check_operands(inputs.features, mixed, center=inputs.center)


class CenterWeights(torch.autograd.Function):
    """Keeps only its inputs: the backward pass reads them anyway."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, center: Tensor, backend: str) -> Tensor:
        ctx.save_for_backward(features, center)
        ctx.backend = backend
        return raw_forward(Inputs(features, center), backend)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needs = Inputs(*ctx.saved_tensors), Needs(*ctx.needs_input_grad[:2])
        if backward_needs_reference(grads[0]):
            return *reference_gradients(_eager, inputs, needs, grads[0]), None
        return *raw_backward(inputs, grads[0], needs, ctx.backend), None


def _check_forward(inputs: Inputs, backend: str) -> None:
    _check_inputs(inputs, mixed=True)
    check_launch(backend, OPERATOR.backends, inputs.features.dtype, *inputs)


def _allocate_forward(inputs: Inputs, backend: str) -> Tensor:
    features = inputs.features
    return features.new_empty(features.shape[:-1], dtype=reference.widened(features.dtype))


@raw_operator("center_weights_forward", 1, _check_forward, _allocate_forward)
def raw_forward(inputs: Inputs, backend: str) -> Tensor:
    weights = _allocate_forward(inputs, backend)
    inputs = Inputs(inputs.features.contiguous(), inputs.center.contiguous())
    choosing.run(
        OPERATOR,
        backend,
        weights,
        lambda: Problem.of(inputs),
        lambda kernels: kernels.forward(inputs, weights),
    )
    return weights


def _check_backward(inputs: Inputs, grad: Tensor, needs: Needs, backend: str) -> None:
    _check_forward(inputs, backend)
    features = inputs.features
    check_exactly("grad", grad, features, features.shape[:-1], reference.widened(features.dtype))


def _allocate_backward(
    inputs: Inputs, grad: Tensor, needs: Needs, backend: str
) -> tuple[Tensor | None, ...]:
    return (
        empty_dense(inputs.features) if needs.needs_features else None,
        empty_dense(inputs.center) if needs.needs_center else None,
    )


@raw_operator("center_weights_backward", 2, _check_backward, _allocate_backward)
def raw_backward(
    inputs: Inputs, grad: Tensor, needs: Needs, backend: str
) -> tuple[Tensor | None, ...]:
    gradients = _allocate_backward(inputs, grad, needs, backend)
    inputs = Inputs(inputs.features.contiguous(), inputs.center.contiguous())
    choosing.run(
        OPERATOR,
        backend,
        grad,
        lambda: Problem.of(inputs),
        lambda kernels: kernels.backward(inputs, grad.contiguous(), Gradients(*gradients)),
    )
    return gradients


class Problem(NamedTuple):
    rows: int
    d: int
    dtype: torch.dtype
    center_dtype: torch.dtype

    @classmethod
    def of(cls, inputs: Inputs) -> "Problem":
        features, d = inputs.features, len(inputs.center)
        rows = sample_size(features.numel() // d, d, SAMPLE_VALUES)
        return cls(rows, d, features.dtype, inputs.center.dtype)

    def sample(self, generator: torch.Generator) -> Sample:
        inputs = Inputs(
            draw(generator, self.dtype, ragged(self.rows), self.d),
            draw(generator, self.center_dtype, self.d, std=0.3),
        )
        grad = draw(generator, torch.float32, ragged(self.rows))

        def run(kernels: Any, dtype: torch.dtype) -> Sequence[Tensor | None]:
            weights = _allocate_forward(inputs, "auto")
            gradients = Gradients(*_allocate_backward(inputs, grad, Needs(True, True), "auto"))
            kernels.forward(inputs, weights)
            kernels.backward(inputs, grad, gradients)
            return [weights, *gradients]

        return run
