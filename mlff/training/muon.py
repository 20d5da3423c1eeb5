"""Muon (Jordan et al. 2024): Nesterov momentum, with each update made nearly orthogonal.

It gives torch.optim.Muon's values with `adjust_lr_fn="match_rms_adamw"`. That one always iterates
in bfloat16, which some processors emulate, and makes the host wait for a GPU under loss scaling.
"""

import math
from typing import Any

import torch
from torch import Tensor

MOMENTUM, ITERATIONS = 0.9, 4
A, B, C = 3.4445, -4.7750, 2.0315


def orthogonalised(update: Tensor) -> Tensor:
    """By the Newton-Schulz iteration. It overwrites `update`."""
    tall = update.shape[0] > update.shape[1]
    x = update.T if tall else update
    x.div_(x.norm().clamp(min=1e-7))
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    """For matrices. It iterates in `dtype`."""

    # GradScaler then leaves these two tensors on it for each step, in place of reading them.
    _step_supports_amp_scaling = True
    grad_scale: Tensor | None
    found_inf: Tensor | None

    def __init__(self, matrices: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 1e-3, "weight_decay": weight_decay})
        self.dtype = dtype
        for matrix in matrices:
            self.state[matrix] = {"momentum_buffer": torch.zeros_like(matrix)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        scale, overflow = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        for matrix in (x for x in group["params"] if x.grad is not None):
            state = matrix, self.state[matrix]["momentum_buffer"]
            before = () if overflow is None else [x.clone() for x in state]
            self._update(*state, matrix.grad if scale is None else matrix.grad / scale, group)
            if overflow is not None:  # the step is undone on the device, without asking it
                for x, old in zip(state, before, strict=True):
                    torch.where(overflow > 0, old, x, out=x)

    def _update(
        self, matrix: Tensor, momentum: Tensor, grad: Tensor, group: dict[str, Any]
    ) -> None:
        momentum.lerp_(grad, 1 - MOMENTUM)
        update = orthogonalised(grad.lerp(momentum, MOMENTUM).to(self.dtype))
        matrix.mul_(1 - group["lr"] * group["weight_decay"])
        matrix.add_(update, alpha=-group["lr"] * (0.2 * math.sqrt(max(matrix.shape))))
