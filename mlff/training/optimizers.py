"""The network's optimisers, and the schedule that all optimisers follow."""

from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..devices import has_bfloat16
from .muon import Muon

WARM_UP = 0.1


def schedule(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then a linear fall."""
    return min(1, (step + 1) / (WARM_UP * steps), (steps - step) / ((1 - WARM_UP) * steps))


def adam_state(parameter: Tensor) -> dict[str, Tensor]:
    """What AdamW would make at its first step. A checkpoint is loaded into it before that."""
    moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    return moments | {"step": torch.zeros((), device=parameter.device)}


def adamw(groups: list[Any], weight_decay: float) -> torch.optim.AdamW:
    return torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)  # a view, since kernels are channels-last


class NetworkOptimizers:
    """Muon for the convolutions, which needs far fewer epochs than AdamW; AdamW for the rest."""

    def __init__(
        self, module: nn.Module, weight_decay: float, reused: Container[int] = (), share: float = 1
    ) -> None:
        """Parameters whose ids are `reused` get that `share` of the learning rate."""
        self.all: list[torch.optim.Optimizer] = []
        self.state: dict[str, dict[str, Tensor]] = {}
        self._kernels: list[tuple[Tensor, Tensor]] = []
        by_share: dict[float, dict[str, Tensor]] = {}
        for name, x in module.named_parameters():
            if x.requires_grad:
                by_share.setdefault(share if id(x) in reused else 1, {})[name] = x
        for own_share, named in by_share.items():
            for optimizer in self._optimizers(named, weight_decay):
                self.all.append(optimizer)
                for group in optimizer.param_groups:
                    group["share"] = own_share

    def _optimizers(
        self, named: dict[str, Tensor], weight_decay: float
    ) -> Iterator[torch.optim.Optimizer]:
        views = {
            name: _as_matrix(x.detach())
            for name, x in named.items()
            if x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
        }
        self._kernels += [(named[name], view) for name, view in views.items()]
        if rest := {name: x for name, x in named.items() if name not in views}:
            vectors, matrices = (
                [x for x in rest.values() if (x.ndim > 1) == wide] for wide in (False, True)
            )
            adam = adamw(
                [{"params": matrices}, {"params": vectors, "weight_decay": 0}], weight_decay
            )
            self.state |= {
                name: adam.state.setdefault(x, adam_state(x)) for name, x in rest.items()
            }
            yield adam
        if views:
            fast = has_bfloat16(next(iter(views.values())).device)
            muon = Muon(
                list(views.values()), weight_decay, torch.bfloat16 if fast else torch.float32
            )
            self.state |= {name: muon.state[view] for name, view in views.items()}
            yield muon

    def take_gradients(self) -> None:
        """Muon takes matrices only, so it has views of the kernels, and gets their gradients."""
        for kernel, view in self._kernels:
            view.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
            kernel.grad = None
