"""Backbones take images [B, 3, S, S] from -1 to 1, and return feature maps from shallow to deep."""

from collections.abc import Callable
from functools import partial

from torch import nn

from .compact import CompactResNet
from .iresnet import IResNet
from .lightcnn import LightCNN
from .timm import TimmBackbone

BUILT_IN: dict[str, Callable[[], nn.Module]] = {
    "compact": CompactResNet,
    "iresnet18": partial(IResNet, (2, 2, 2, 2)),
    "iresnet34": partial(IResNet, (3, 4, 6, 3)),
    "iresnet50": partial(IResNet, (3, 4, 14, 3)),
    "iresnet100": partial(IResNet, (3, 13, 30, 3)),
    "lightcnn": partial(LightCNN, (48, 96, 192, 128)),
    "lightcnn-half": partial(LightCNN, (24, 48, 96, 64)),
}


def create_backbone(name: str, size: int, pretrained: bool = False) -> nn.Module:
    """A built-in backbone or, by any other name, one of timm's."""
    return BUILT_IN[name]() if name in BUILT_IN else TimmBackbone(name, size, pretrained, BUILT_IN)
