"""Runs a faster copy of a network, in bfloat16 where that pays, with the same templates."""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, cast

import torch
import xxhash
from torch import Tensor, fx, nn

from ..data.images import Pixels
from ..devices import has_bfloat16
from .packing import pack, pack_heads

MIN_COSINE = 0.9995  # to float32's template, on the first images
MIN_SIZE = 64  # on smaller images there is too little arithmetic to gain from bfloat16
LARGE = 112  # from which one image has enough to share among threads
IN_CACHE = {False: 12, True: 8}  # so many small or large images' activations fit a CPU's cache
_BUILDING = threading.Lock()
Run = Callable[[Tensor, bool], Tensor]  # as a network is called


def _copied(network: nn.Module, dtype: torch.dtype, traced: bool) -> nn.Module:
    """With its weights cast already. If `traced`, BatchNorm is folded into the convolutions, and on
    a CPU those and the heads are packed."""
    from torch.fx.experimental.optimization import fuse

    fast = copy.deepcopy(network)
    packs = traced and next(fast.parameters()).is_cpu
    if packs:
        pack_heads(fast, dtype)
    if traced:
        fast.backbone = fuse(fast.get_submodule("backbone"), inplace=True)
    for layer in fast.modules():
        if isinstance(layer, (nn.Conv2d, nn.Linear, nn.PReLU)):
            layer.to(dtype)
    fast.requires_grad_(False).to(memory_format=torch.channels_last)
    if packs:
        pack(cast(fx.GraphModule, fast.backbone))
    return fast


class Accelerator:
    """Keeps the fastest way to run a network. If users can reach the network, it is `watched`, and
    a way lasts only while the network stays as it is.

    A network has a `backbone`, takes (pixels, mirror), and has `templates(features)`.
    """

    def __init__(self, watched: bool) -> None:
        self.watched = watched
        self._state: object = None
        self._fast: Run | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.watched,)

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

    def _current(self, network: nn.Module, sample: Tensor, mirror: bool) -> Run | None:
        layers = list(network.modules()) if self.watched else []
        if any(x.training or x._forward_hooks or x._forward_pre_hooks for x in layers):
            return None
        # Reading a GPU's weights for every call would cost more than a copy of them saves.
        copies = sample.is_cpu or not self.watched
        state = sample.device, layers, _digest(layers) if copies else None
        with _BUILDING:
            if self._state != state:
                self._fast, self._state = _checked(network, sample, mirror, copies), state
            return self._fast


def _digest(layers: list[nn.Module]) -> int:
    """Of their values. Tensors' version counters miss `.data`, NumPy and fused optimisers."""
    digest = xxhash.xxh3_64()
    for layer in layers:
        for x in (*layer._parameters.values(), *layer._buffers.values()):
            if x is not None:
                digest.update(x.numpy(force=True).ravel("K").data)
    return digest.intdigest()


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


def _checked(network: Any, sample: Tensor, mirror: bool, copies: bool) -> Run | None:
    """The fastest way that works and agrees with the network, if any does."""
    ways = []
    if has_bfloat16(sample.device) and sample.shape[1] >= MIN_SIZE:
        ways += [(torch.bfloat16, True)] * copies + [(torch.bfloat16, False)]
    if sample.is_cpu:
        ways.append((torch.float32, True))
    exact = network.templates(network(sample, mirror))
    for dtype, traced in ways:
        with suppress(Exception):  # tracing fails in many ways on others' networks
            fast = _copied(network, dtype, traced) if copies else network
            run = fast if dtype is torch.float32 else partial(_in_bfloat16, fast)
            if (exact * network.templates(run(sample, mirror))).sum(1).min() >= MIN_COSINE:
                return run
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
