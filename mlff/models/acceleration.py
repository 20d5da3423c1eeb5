"""Runs a network in bfloat16 where that is faster, and gives the same templates."""

import copy
import threading
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ..devices import has_bfloat16

MIN_COSINE = 0.9995  # to float32's template, on the first images
MIN_SIZE = 64  # a network on smaller images has too little arithmetic to gain
_BUILDING = threading.Lock()


def _halved(network: nn.Module) -> nn.Module:
    """A copy for autocast, with its weights cast already and BatchNorm folded into convolutions."""
    from torch.fx.experimental.optimization import fuse

    fast = copy.deepcopy(network)
    with suppress(Exception):  # one that cannot be traced keeps its BatchNorm layers
        fast.backbone = fuse(fast.get_submodule("backbone"), inplace=True)
    for layer in fast.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear, nn.PReLU)):
            layer.bfloat16()
    return fast.requires_grad_(False).to(memory_format=torch.channels_last)


class Accelerator:
    """Keeps the bfloat16 copy of a network, until the network changes.

    A network has a `backbone`, takes (pixels, mirror), and has `templates(features)`.
    """

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []
        self._state: object = None
        self._fast: nn.Module | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __call__(
        self, network: Any, pixels: Tensor, mirror: bool, in_cache: int, precision: str
    ) -> Tensor:
        """Float32 features. `in_cache` images' activations fit a CPU's cache."""
        pixels = pixels.to(next(network.parameters()).device)
        gains = precision == "auto" and pixels.shape[1] >= MIN_SIZE
        fast = self._current(network, pixels[:2], mirror) if gains else None
        run = partial(_in_bfloat16, fast) if fast else network
        return torch.cat([run(x, mirror) for x in pixels.split(in_cache if pixels.is_cpu else 256)])

    def _current(self, network: Any, sample: Tensor, mirror: bool) -> nn.Module | None:
        with _BUILDING:
            if self._state != self._state_of(network, sample):
                self._tensors = list(chain(network.parameters(), network.buffers()))
                self._fast = (
                    _checked(network, sample, mirror) if has_bfloat16(sample.device) else None
                )
                self._state = self._state_of(network, sample)
            return self._fast

    def _state_of(self, network: nn.Module, sample: Tensor) -> object:
        changes = sum(x._version for x in self._tensors if not x.is_inference())
        return id(network), sample.device, changes


def _checked(network: Any, sample: Tensor, mirror: bool) -> nn.Module | None:
    fast = _halved(network)
    exact, rounded = network(sample, mirror), _in_bfloat16(fast, sample, mirror)
    cosines = (network.templates(exact) * network.templates(rounded)).sum(1)
    return fast if cosines.min() >= MIN_COSINE else None


def _in_bfloat16(network: nn.Module, pixels: Tensor, mirror: bool) -> Tensor:
    with torch.autocast(pixels.device.type, torch.bfloat16, cache_enabled=False):
        return network(pixels, mirror).float()


class ToTemplates(nn.Module):
    """A copy of such a network on the CPU, from pixels to templates."""

    def __init__(self, network: Any, mirror: bool) -> None:
        super().__init__()
        self.network, self.mirror = copy.deepcopy(network).cpu(), mirror

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.templates(self.network(pixels, self.mirror))
