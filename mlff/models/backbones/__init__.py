"""Backbones take images [B, 3, S, S] from -1 to 1, and return feature maps from shallow to deep.
The last may be an embedding [B, dim] instead. A new one is a module, and a line in `BUILT_IN`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import MlffError
from ...faces.alignment import CROP, Framing
from . import dlib
from .compact import CompactResNet
from .iresnet import IResNet
from .lightcnn import LightCNN
from .timm import SizeError, TimmBackbone

IRESNETS = {
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}
USUAL_SIZES = 112, 128, 160, 192, 224, 256, 288, 384


@dataclass(frozen=True)
class Backbone:
    """Its traits, and the defaults that follow from them."""

    build: Callable[[], nn.Module] | None = None  # None for timm's
    # It is quick to train from nothing. It gets narrow features, a high learning rate, the middle
    # of a crop, and mirror images to average with.
    small: bool = False
    framing: Framing | None = None  # the one crop that it takes, if it is not a five-point one
    mirror: bool = False


BUILT_IN = {
    "compact": Backbone(CompactResNet, small=True, mirror=True),
    "lightcnn": Backbone(partial(LightCNN, (48, 96, 192, 128)), small=True, mirror=True),
    "lightcnn-half": Backbone(partial(LightCNN, (24, 48, 96, 64)), small=True, mirror=True),
    **{name: Backbone(partial(IResNet, depths)) for name, depths in IRESNETS.items()},
    "dlib": Backbone(dlib.DlibWithEmbedding, framing=dlib.FRAMING, mirror=True),
}


def traits(name: str) -> Backbone:
    return BUILT_IN.get(name) or Backbone()


def default_size(name: str, aligned: bool) -> int | None:
    """None for a timm model, whose sizes are found by trying."""
    backbone = traits(name)
    if backbone.framing:
        return backbone.framing.size
    return (74 if aligned else 64) if backbone.small else CROP if backbone.build else None


def _create(
    name: str, size: int, options: dict[str, Any], source: str | None = None
) -> tuple[nn.Module, list[Tensor]]:
    build = traits(name).build
    backbone = build() if build else TimmBackbone(name, size, options, source, BUILT_IN)
    try:
        with torch.no_grad():
            maps = backbone.eval()(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise SizeError(str(error)) from error
    return backbone.train(), maps


def takes(name: str, size: int, options: dict[str, Any]) -> bool:
    with suppress(SizeError):
        return bool(
            _create(name, size, options | ({"img_size": size} if "img_size" in options else {}))
        )
    return False


def create_backbone(
    name: str, size: int, options: dict[str, Any], source: str | None = None
) -> tuple[nn.Module, list[Tensor]]:
    """A built-in backbone or, by any other name, one of timm's; and its maps of a blank image."""
    refusal = f"size: {name} cannot take images of {size} pixels"
    if (framing := traits(name).framing) and size != framing.size:
        raise MlffError(f"{refusal}; it takes {framing.size}")
    try:
        return _create(name, size, options, source)
    except SizeError as error:
        sizes = ", ".join(str(x) for x in USUAL_SIZES if takes(name, x, options))
        which = f"of the usual sizes it takes {sizes}" if sizes else "nor any usual size"
        raise MlffError(f"{refusal} ({error}); {which}") from error
