"""Random inputs for each operator, and its check against the oracle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import mlff_kernels as mk

from . import oracle
from .support import assert_matches_oracle


def fusion_inputs(batch=(5,), n=3, d=24, k=3, f=7, dtype=torch.float32, device="cpu"):
    """Scaled so that the Gaussian weights are neither near 0 nor near 1."""
    generator = torch.Generator().manual_seed(0)
    spread = min(2, (d / max(f, 1)) ** 0.5)
    shapes = (*batch, n, d), (d, k * f), (k, f)
    scales = 1, 0.8 * spread / max(d, 1) ** 0.5, 0.4 * spread
    return [
        (torch.randn(shape, generator=generator) * scale).to(device, dtype)
        for shape, scale in zip(shapes, scales, strict=True)
    ]


def check_fusion(backend, inputs):
    fused = partial(mk.subspace_fuse, backend=backend)
    assert_matches_oracle(fused, mk.reference.subspace_fuse, oracle.subspace_fuse, inputs)


def mlff_inputs(batch=(5,), d=24, classes=11, n=3, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shapes = (*batch, n + 1, d), (d,), (classes, d)
    features, center, class_weight = (torch.randn(shape, generator=generator) for shape in shapes)
    class_weight *= torch.rand(classes, 1, generator=generator) + 0.2
    labels = torch.randint(classes, batch, generator=generator).to(device)
    return [*(x.to(device, dtype) for x in (features, center * 0.3, class_weight)), labels]


def margin_inputs(*args, **kwargs):
    features, _, class_weight, labels = mlff_inputs(*args, **kwargs)
    return [features[:, 0].clone(), class_weight, labels]


def check_loss(backend, inputs, score_budget=1 << 20, **options):
    name = "margin_loss" if len(inputs) == 3 else "mlff_loss"
    fused, eager, exact = (partial(getattr(x, name), **options) for x in (mk, mk.reference, oracle))
    fused = partial(fused, backend=backend, score_budget=score_budget)
    assert_matches_oracle(fused, eager, exact, inputs)


def every_option_inputs(batch=(5,), d=24, classes=11, n=3, dtype=torch.float32, device="cpu"):
    """mlff_loss's inputs, with a scale and a combined margin [3, B] before the labels."""
    *floats, labels = mlff_inputs(batch, d, classes, n, dtype, device)
    spread = torch.rand(3, *batch, generator=torch.Generator().manual_seed(1)) / 4
    margins = spread + torch.tensor([[0.9], [0.2], [0.1]])
    return [*floats, *(x.to(device, dtype) for x in (torch.tensor(20.0), margins)), labels]


def with_every_option(module, features, center, class_weight, scale, margins, labels, **options):
    weight = torch.linspace(0.5, 2, len(class_weight), device=features.device)
    options |= {"kind": "combined", "weight": weight, "label_smoothing": 0.125}
    margin = tuple(margins.unbind())
    return module.mlff_loss(
        features, center, class_weight, labels, scale=scale, margin=margin, **options
    )


def best_scores(module, features, center, class_weight, **options):
    return module.top_classes(features, class_weight, 3, decision_center=center, **options)[
        0
    ].detach()


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: Callable  # (batch, d, dtype, device) -> tensors
    backends: tuple = ("cpu", "triton", "torch")
    call: Callable | None = None  # (module, *tensors); by default, the module's function `name`
    differentiable: bool = True

    def of(self, module):
        return partial(self.call, module) if self.call else getattr(module, self.name)

    def fused(self, backend):
        return partial(self.of(mk), backend=backend)

    @property
    def eager(self):
        return self.of(mk.reference)

    @property
    def oracle(self):
        return self.of(oracle)


OPERATORS = [
    Operator("subspace_fuse", fusion_inputs, ("cpu", "triton", "cuda", "torch")),
    Operator("margin_loss", margin_inputs),
    Operator("mlff_loss", mlff_inputs),
    Operator("mlff_loss with options", every_option_inputs, call=with_every_option),
    Operator("center_weights", lambda *x, **y: mlff_inputs(*x, **y)[:2]),
    Operator(
        "top_classes",
        lambda *x, **y: mlff_inputs(*x, **y)[:3],
        call=best_scores,
        differentiable=False,
    ),
]
