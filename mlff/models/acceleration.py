"""Runs a network in bfloat16 where that is faster, and gives the same templates."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, fx, nn

from ..data.images import Pixels
from ..devices import has_bfloat16
from .packing import pack

MIN_COSINE = 0.9995  # to float32's template, on the first images
MIN_SIZE = 64  # a network on smaller images has too little arithmetic to gain
LARGE = 112  # from which one image has enough to share among threads
IN_CACHE = {False: 12, True: 8}  # so many small or large images' activations fit a CPU's cache
_BUILDING = threading.Lock()


def _halved(network: nn.Module, traced: bool) -> nn.Module:
    """A copy for autocast, with its weights cast already. If `traced`, BatchNorm is folded into the
    convolutions, and on a CPU those are packed."""
    from torch.fx.experimental.optimization import fuse

    fast = copy.deepcopy(network)
    if traced:
        fast.backbone = fuse(fast.get_submodule("backbone"), inplace=True)
    for layer in fast.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear, nn.PReLU)):
            layer.bfloat16()
    fast.requires_grad_(False).to(memory_format=torch.channels_last)
    if traced and next(fast.parameters()).is_cpu:
        pack(cast(fx.GraphModule, fast.backbone))
    return fast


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

    def __call__(self, network: Any, pixels: Tensor, mirror: bool, precision: str) -> Tensor:
        """Float32 features."""
        pixels = pixels.to(next(network.parameters()).device)
        gains = precision == "auto" and pixels.shape[1] >= MIN_SIZE
        fast = self._current(network, pixels[:2], mirror) if gains else None
        run = partial(_in_bfloat16, fast) if fast else network
        if not pixels.is_cpu:
            return torch.cat([run(x, mirror) for x in pixels.split(256)])
        threads, is_large = torch.get_num_threads(), pixels.shape[1] >= LARGE
        at_once = IN_CACHE[is_large]
        if threads == 1 or is_large or len(pixels) < threads * at_once:
            return torch.cat([run(x, mirror) for x in pixels.split(at_once)])
        parts = pixels.tensor_split(threads * -(-len(pixels) // (threads * at_once)))
        return torch.cat(_side_by_side(lambda x: run(x, mirror), parts, threads))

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


def _side_by_side(
    run: Callable[[Tensor], Tensor], parts: Sequence[Tensor], threads: int
) -> list[Tensor]:
    """Each thread takes whole images, so it neither waits for others nor reads their caches."""

    def alone() -> None:
        torch.get_num_threads()  # a thread's first call would undo the next one
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)

    try:
        with ThreadPoolExecutor(threads, initializer=alone) as pool:
            return list(pool.map(run, parts))
    finally:
        torch.set_num_threads(threads)  # which threads that start later also take


def _checked(network: Any, sample: Tensor, mirror: bool) -> nn.Module | None:
    """The fastest copy that works and agrees with float32, if any does."""
    exact = network.templates(network(sample, mirror))
    for traced in True, False:
        with suppress(Exception):  # tracing fails in many ways on others' networks
            fast = _halved(network, traced)
            rounded = network.templates(_in_bfloat16(fast, sample, mirror))
            if (exact * rounded).sum(1).min() >= MIN_COSINE:
                return fast
    return None


def _in_bfloat16(network: nn.Module, pixels: Tensor, mirror: bool) -> Tensor:
    with torch.autocast(pixels.device.type, torch.bfloat16, cache_enabled=False):
        return network(pixels, mirror).float()


@torch.no_grad()
def maps_of(network: Any, crops: Pixels) -> list[Tensor]:
    """Of such a network, which also has `maps(pixels)`."""
    device = next(network.parameters()).device
    parts = (network.maps(x.to(device)) for x in torch.from_numpy(crops).split(IN_CACHE[False]))
    levels = zip(*([x.float().cpu() for x in maps if x.ndim == 4] for maps in parts), strict=True)
    return [torch.cat(level) for level in levels]


class ToTemplates(nn.Module):
    """A copy of such a network on the CPU, from pixels to templates."""

    def __init__(self, network: Any, mirror: bool) -> None:
        super().__init__()
        self.network, self.mirror = copy.deepcopy(network).cpu(), mirror

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network.templates(self.network(pixels, self.mirror))
