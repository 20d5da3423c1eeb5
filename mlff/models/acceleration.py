"""Runs a faster copy of a network, in bfloat16 where that pays, with the same templates."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, fx, nn

from ..data.images import Pixels
from ..devices import has_bfloat16
from .packing import pack

MIN_COSINE = 0.9995  # to float32's template, on the first images
MIN_SIZE = 64  # on smaller images there is too little arithmetic to gain from bfloat16
LARGE = 112  # from which one image has enough to share among threads
IN_CACHE = {False: 12, True: 8}  # so many small or large images' activations fit a CPU's cache
_BUILDING = threading.Lock()


class FastCopy(nn.Module):
    """Of a network, with its weights cast already. If `traced`, BatchNorm is folded into the
    convolutions, and on a CPU those are packed."""

    def __init__(self, network: nn.Module, dtype: torch.dtype, traced: bool) -> None:
        from torch.fx.experimental.optimization import fuse

        super().__init__()
        self.network, self.dtype = copy.deepcopy(network), dtype
        if traced:
            self.network.backbone = fuse(self.network.get_submodule("backbone"), inplace=True)
        for layer in self.modules():
            if isinstance(layer, (nn.Conv2d, nn.Linear, nn.PReLU)):
                layer.to(dtype)
        self.requires_grad_(False).to(memory_format=torch.channels_last)
        if traced and next(self.parameters()).is_cpu:
            pack(cast(fx.GraphModule, self.network.backbone))

    def forward(self, pixels: Tensor, mirror: bool) -> Tensor:
        if self.dtype is torch.float32:
            return self.network(pixels, mirror)
        with torch.autocast(pixels.device.type, self.dtype, cache_enabled=False):
            return self.network(pixels, mirror).float()


class Accelerator:
    """Keeps the fast copy of a network, until the network changes.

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
        fast = self._current(network, pixels[:2], mirror) if precision == "auto" else None
        run = fast or network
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
                self._fast = _checked(network, sample, mirror)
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
    ways = []
    if has_bfloat16(sample.device) and sample.shape[1] >= MIN_SIZE:
        ways += [(torch.bfloat16, True), (torch.bfloat16, False)]
    if sample.is_cpu:
        ways.append((torch.float32, True))
    exact = network.templates(network(sample, mirror))
    for dtype, traced in ways:
        with suppress(Exception):  # tracing fails in many ways on others' networks
            fast = FastCopy(network, dtype, traced)
            if (exact * network.templates(fast(sample, mirror))).sum(1).min() >= MIN_COSINE:
                return fast
    return None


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
