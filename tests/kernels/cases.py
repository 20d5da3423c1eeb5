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


def check_loss(backend, inputs, **options):
    name = "margin_loss" if len(inputs) == 3 else "mlff_loss"
    fused, eager, exact = (partial(getattr(x, name), **options) for x in (mk, mk.reference, oracle))
    assert_matches_oracle(partial(fused, backend=backend), eager, exact, inputs)


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: Callable  # (batch, dtype, device) -> tensors
    backends: tuple

    def fused(self, backend):
        return partial(getattr(mk, self.name), backend=backend)

    @property
    def eager(self):
        return getattr(mk.reference, self.name)

    @property
    def oracle(self):
        return getattr(oracle, self.name)


OPERATORS = [
    Operator("subspace_fuse", fusion_inputs, ("cpu", "triton", "cuda")),
    Operator("margin_loss", margin_inputs, ("cpu", "triton")),
    Operator("mlff_loss", mlff_inputs, ("cpu", "triton")),
]
