"""subspace_fuse: equations 1-3.

A back end has `forward(inputs, saved, fused)` and `backward(inputs, saved, grad, gradients)`. It
gets contiguous tensors (the weight and its gradient may be column-major), and fills every output
that is not None. Products are in the dtype of `fused` and `grad`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import reference
from ... import torch_internals as internals
from ...backends import BACKENDS, choose_backend
from ...checks import autocast_dtype, check_exactly, check_operands, check_tensor, shape_error
from ...native import DTYPE_CODES, Arguments, address
from .. import choosing, repeats
from ..dispatch import (
    backward_needs_reference,
    check_launch,
    is_traced,
    needs_reference,
    raw_operator,
    reference_gradients,
)
from ..layout import all_dense, dense, dense_matrix, empty_dense, empty_matrix, is_column_major
from ..routes import Operator, Sample, backend_module, draw, ragged, sample_size

OPERATOR = Operator("subspace_fuse", BACKENDS)
SAMPLE_VALUES = 1 << 22


class Inputs(NamedTuple):
    features: Tensor
    weight: Tensor
    centers: Tensor


class Saved(NamedTuple):
    """What the forward pass leaves for the backward one, in the products' dtype.

    The copies exist where an input has another dtype, except on the `cpu` back end, which converts
    values as it reads them.
    """

    projected: Tensor | None  # [..., n, k*f]
    cast_features: Tensor | None
    cast_weight: Tensor | None

    def fill_copies(self, inputs: Inputs) -> None:
        for copy, source in (
            (self.cast_features, inputs.features),
            (self.cast_weight, inputs.weight),
        ):
            if copy is not None:
                copy.copy_(source)

    def operands(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The features and the weight to multiply."""
        return (
            inputs.features if self.cast_features is None else self.cast_features,
            inputs.weight if self.cast_weight is None else self.cast_weight,
        )


class Needs(NamedTuple):
    needs_features: bool
    needs_weight: bool
    needs_centers: bool


class Gradients(NamedTuple):
    features: Tensor | None
    weight: Tensor | None
    centers: Tensor | None


def subspace_fuse(
    features: Tensor | Sequence[Tensor], weight: Tensor, centers: Tensor, *, backend: str = "auto"
) -> Tensor:
    """Projects n levels into k subspaces and sums them, each weighted by exp(-|P - M|² / d).

    Args:
        features: [..., n, d], or a list of n tensors [..., d]. A level of zeros adds nothing.
        weight: [d, k*f], the k projections side by side.
        centers: [k, f].
        backend: "auto", or one of `available_backends(device)`.

    Returns:
        [..., k*f], in the inputs' dtype or, under autocast, in autocast's.

    Example:
        >>> subspace_fuse(torch.randn(8, 4, 64), torch.randn(64, 64), torch.randn(2, 32)).shape
        torch.Size([8, 64])
    """
    if not isinstance(features, Tensor):
        features = _stack(features)
    kind = repeats.kind_of(backend, features, weight, centers)
    if kind and (repeat := repeats.KNOWN.get(kind)):
        return repeat(features, weight, centers)
    check_tensor("features", features)
    inputs, cast = Inputs(features, weight, centers), autocast_dtype(features)
    _check_inputs(inputs, mixed=cast is not None)
    dtype = cast or features.dtype
    backend = choose_backend(backend, features.device, dtype, BACKENDS)
    if (
        backend == "reference"
        or not (features.numel() and weight.numel())
        or needs_reference(features, weight, centers)
    ):
        return reference.subspace_fuse(features, weight, centers)
    trains = torch.is_grad_enabled() and (
        features.requires_grad or weight.requires_grad or centers.requires_grad
    )
    cpu = backend_module(OPERATOR.name, backend) if kind and backend == "cpu" else None
    if cpu and (repeat := cpu.repeater(inputs, dtype, trains)):
        return repeats.remember(kind, repeat)(features, weight, centers)
    if trains:
        return SubspaceFuse.apply(features, weight, centers, dtype, backend)
    return raw_forward(inputs, dtype, False, backend)[0]


def _stack(levels: Sequence[Tensor]) -> Tensor:
    """n tensors [..., d] -> [..., n, d]."""
    if not isinstance(levels, (list, tuple)):
        raise TypeError(
            f"features: got {type(levels).__name__}, expected a tensor or a list of them"
        )
    if not levels:
        raise ValueError("features: got an empty list, expected at least one level")
    named = {f"features[{index}]": level for index, level in enumerate(levels)}
    first = levels[0]
    for name, level in named.items():
        check_tensor(name, level)
        if level.shape != first.shape:
            raise shape_error(name, level, f"{list(first.shape)}, as features[0] has")
    if not first.ndim:
        raise shape_error("features[0]", first, "[..., d]")
    cast = autocast_dtype(first)
    check_operands(first, cast is not None, **named)
    return torch.stack(levels if cast is None else [x.to(cast) for x in levels], dim=-2)


def _check_inputs(inputs: Inputs, mixed: bool) -> None:
    features, weight, centers = inputs
    check_tensor("weight", weight)
    check_tensor("centers", centers)
    if features.ndim < 2:
        raise shape_error("features", features, "[..., n, d]")
    if centers.ndim != 2:
        raise shape_error("centers", centers, "[k, f]")
    d, width = features.shape[-1], centers.numel()
    if weight.shape != (d, width):
        sources = f"features {list(features.shape)} and centers {list(centers.shape)}"
        raise shape_error("weight", weight, f"[d, k*f] = [{d}, {width}] for {sources}")
    check_operands(features, mixed, weight=weight, centers=centers)


class SubspaceFuse(torch.autograd.Function):
    """Keeps the projection for the backward pass: a step then costs three products, not four."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        centers: Tensor,
        dtype: torch.dtype,
        backend: str,
    ) -> Tensor:
        fused, *saved = raw_forward(Inputs(features, weight, centers), dtype, True, backend)
        ctx.save_for_backward(features, weight, centers, *saved)
        ctx.backend = backend
        return fused

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, centers, *saved = ctx.saved_tensors
        inputs, needs = Inputs(features, weight, centers), Needs(*ctx.needs_input_grad[:3])
        return *differentiate(inputs, Saved(*saved), grads[0], needs, ctx.backend), None, None


def differentiate(
    inputs: Inputs, saved: Saved, grad: Tensor, needs: Needs, backend: str
) -> tuple[Tensor | None, ...]:
    if backward_needs_reference(grad):

        def eager(*tensors: Tensor) -> Tensor:
            return reference.subspace_fuse(*(x.to(grad.dtype) for x in tensors))

        return reference_gradients(eager, inputs, needs, grad)
    last_use = not (is_traced() or internals.retains_graph())
    return raw_backward(inputs, saved, grad, needs, backend, overwrite=last_use)


def _check_forward(inputs: Inputs, dtype: torch.dtype, keep: bool, backend: str) -> None:
    _check_inputs(inputs, mixed=True)
    check_launch(backend, BACKENDS, dtype, inputs.features, inputs.weight)


def _allocate_forward(
    inputs: Inputs, dtype: torch.dtype, keep: bool, backend: str
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    features, weight, _ = inputs
    *batch, n, _ = features.shape
    width, casts = weight.shape[1], backend != "cpu"
    fused = features.new_empty((*batch, width), dtype=dtype)
    return (
        fused,
        fused.new_empty((*batch, n, width)) if keep else None,
        empty_dense(features, dtype) if casts and features.dtype is not dtype else None,
        empty_matrix(weight, dtype) if casts and weight.dtype is not dtype else None,
    )


def _dense(inputs: Inputs) -> Inputs:
    features, weight, centers = inputs
    if all_dense(features, weight, centers):
        return inputs
    return Inputs(features.contiguous(), dense_matrix(weight), centers.contiguous())


@raw_operator("subspace_fuse_forward", 4, _check_forward, _allocate_forward)
def raw_forward(
    inputs: Inputs, dtype: torch.dtype, keep: bool, backend: str
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """The fused feature [..., k*f], then the fields of `Saved`: the projection only if `keep`."""
    fused, *saved = results = _allocate_forward(inputs, dtype, keep, backend)
    inputs = _dense(inputs)
    choosing.run(
        OPERATOR,
        backend,
        fused,
        lambda: Problem.of(inputs, dtype, keep),
        lambda kernels: kernels.forward(inputs, Saved(*saved), fused),
    )
    return results


def _check_backward(inputs: Inputs, saved: Saved, grad: Tensor, needs: Needs, backend: str) -> None:
    _check_forward(inputs, grad.dtype, True, backend)
    features, weight, _ = inputs
    *batch, n, _ = features.shape
    uncast = backend != "cpu" and any(x.dtype is not grad.dtype for x in saved.operands(inputs))
    if saved.projected is None or uncast:
        raise ValueError("expected the tensors that the forward pass returned")
    check_exactly("projected", saved.projected, features, (*batch, n, weight.shape[1]), grad.dtype)
    check_exactly("cast_features", saved.cast_features, features, features.shape, grad.dtype)
    check_exactly("cast_weight", saved.cast_weight, features, weight.shape, grad.dtype)
    check_exactly("grad", grad, features, (*batch, weight.shape[1]), grad.dtype)


def _allocate_backward(
    inputs: Inputs, saved: Saved, grad: Tensor, needs: Needs, backend: str, overwrite: bool = False
) -> tuple[Tensor | None, ...]:
    features, projected = inputs.features, saved.projected
    reuses = (
        overwrite
        and backend == "cpu"
        and projected is not None
        and projected.dtype is features.dtype
        and projected.shape == features.shape
    )
    return (
        (projected if reuses else empty_dense(features)) if needs.needs_features else None,
        empty_matrix(inputs.weight) if needs.needs_weight else None,
        empty_dense(inputs.centers) if needs.needs_centers else None,
    )


@raw_operator("subspace_fuse_backward", 3, _check_backward, _allocate_backward)
def raw_backward(
    inputs: Inputs,
    saved: Saved,
    grad: Tensor,
    needs: Needs,
    backend: str,
    *,
    overwrite: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients that `needs` asks for. With `overwrite`, that of the features may take the
    projection's memory, and the projection then costs none."""
    inputs, grad = _dense(inputs), grad.contiguous()
    projected, cast_features, cast_weight = saved
    if cast_weight is not None or not all_dense(projected, cast_features):
        cast_weight = None if cast_weight is None else dense_matrix(cast_weight)
        saved = Saved(dense(projected), dense(cast_features), cast_weight)
    gradients = _allocate_backward(inputs, saved, grad, needs, backend, overwrite)
    choosing.run(
        OPERATOR,
        backend,
        grad,
        lambda: Problem.of(inputs, grad.dtype, True),
        lambda kernels: kernels.backward(inputs, saved, grad, Gradients(*gradients)),
    )
    return gradients


class Problem(NamedTuple):
    samples: int
    n: int
    d: int
    k: int
    f: int
    dtype: torch.dtype
    input_dtypes: tuple[torch.dtype, ...]
    column_major: bool
    training: bool

    @classmethod
    def of(cls, inputs: Inputs, dtype: torch.dtype, training: bool) -> "Problem":
        features, weight, centers = inputs
        (n, d), (k, f) = features.shape[-2:], centers.shape
        samples = sample_size(features.numel() // (n * d), n * max(d, k * f), SAMPLE_VALUES)
        dtypes = features.dtype, weight.dtype, centers.dtype
        return cls(samples, n, d, k, f, dtype, dtypes, is_column_major(weight), training)

    def sample(self, generator: torch.Generator) -> Sample:
        samples, d, width = ragged(self.samples), self.d, self.k * self.f
        spread = min(1, d / self.f) ** 0.5  # keeps the Gaussian weights far from 0
        features_dtype, weight_dtype, centers_dtype = self.input_dtypes
        weight = draw(generator, weight_dtype, d, width, std=spread / d**0.5)
        inputs = Inputs(
            draw(generator, features_dtype, samples, self.n, d),
            weight.view(width, d).T if self.column_major else weight,
            draw(generator, centers_dtype, self.k, self.f, std=spread / 2),
        )
        upstream, needs = draw(generator, self.dtype, samples, width), Needs(True, True, True)

        def run(kernels: Any, dtype: torch.dtype) -> Sequence[Tensor | None]:
            fused, *rest = _allocate_forward(inputs, dtype, self.training, "auto")
            saved, grad = Saved(*rest), upstream.to(dtype)
            kernels.forward(inputs, saved, fused)
            if not self.training:
                return [fused]
            gradients = Gradients(*_allocate_backward(inputs, saved, grad, needs, "auto"))
            kernels.backward(inputs, saved, grad, gradients)
            return [fused, *gradients]

        return run


def native_arguments(inputs: Inputs, projected: Tensor | None, dtype: torch.dtype) -> Arguments:
    """FusionInputs, in csrc/common/subspace_fuse_call.h."""
    features, weight, centers = inputs
    shape = features.shape
    n, d = shape[-2], shape[-1]
    k, f = centers.shape
    return {
        "samples": features.numel() // (n * d),
        "n": n,
        "d": d,
        "k": k,
        "f": f,
        "dtype": DTYPE_CODES[dtype],
        "features": features.data_ptr(),
        "features_dtype": DTYPE_CODES[features.dtype],
        "weight": weight.data_ptr(),
        "weight_dtype": DTYPE_CODES[weight.dtype],
        "column_major": not weight.is_contiguous(),
        "centers": centers.data_ptr(),
        "centers_dtype": DTYPE_CODES[centers.dtype],
        "projected": address(projected),
    }


def native_gradients(grad: Tensor, gradients: Gradients) -> Arguments:
    """What FusionBackward adds to that."""
    return {
        "grad_fused": grad.data_ptr(),
        "grad_features": address(gradients.features),
        "grad_weight": address(gradients.weight),
        "grad_centers": address(gradients.centers),
        "grad_projected": None,
    }
