"""Backbones take images [B, 3, S, S] from -1 to 1, and return feature maps from shallow to deep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .compact import CompactResNet
from .iresnet import IResNet
from .lightcnn import LightCNN
from .timm import SizeError, TimmBackbone

BUILT_IN: dict[str, Callable[[], nn.Module]] = {
    "compact": CompactResNet,
    "iresnet18": partial(IResNet, (2, 2, 2, 2)),
    "iresnet34": partial(IResNet, (3, 4, 6, 3)),
    "iresnet50": partial(IResNet, (3, 4, 14, 3)),
    "iresnet100": partial(IResNet, (3, 13, 30, 3)),
    "lightcnn": partial(LightCNN, (48, 96, 192, 128)),
    "lightcnn-half": partial(LightCNN, (24, 48, 96, 64)),
}


def create_backbone(
    name: str, size: int, options: dict[str, Any], source: str | None = None
) -> tuple[nn.Module, list[Tensor]]:
    """A built-in backbone or, by any other name, one of timm's; and its maps of a blank image."""
    if name in BUILT_IN:
        backbone = BUILT_IN[name]()
    else:
        backbone = TimmBackbone(name, size, options, source, BUILT_IN)
    try:
        with torch.no_grad():
            maps = backbone.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise SizeError(name, size, error) from error
    return backbone.train(), maps
