"""Chooses the settings that the user left open, from the data and the device."""

import logging
import os
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch

import mlff_kernels as mk

from ..data.augment import Augmentation
from ..data.faces import Faces
from ..devices import fast_precision
from ..errors import MlffError
from ..faces.alignment import CROP
from ..faces.survey import mostly_crops
from ..models.architecture import Architecture
from ..models.backbones import BUILT_IN, SizeError, create_backbone, timm
from .settings import Resolved, Settings

log = logging.getLogger(__name__)

AUGMENTATION = Augmentation(
    degrees=5, zoom=0.06, shift=0.035, light=0.4, tint=0.15, shade=0.3, grey=0.2, erase=0.4
)
LARGE_SET = 50_000  # photos, from which a GPU gets a larger backbone
MANY_PEOPLE = 1000  # from which a small backbone gets wider features


def looks_aligned(faces: Faces) -> bool:
    """Says what it found or assumed."""
    if faces.aligned:
        log.info("The photos are aligned crops.")
        return True
    if mostly_crops(faces):
        log.info("The photos are 112 × 112 and look like aligned crops; --raw says otherwise.")
        return True
    log.info(
        "Assuming the photos are not aligned: the model will take each image whole. "
        "If faces do not fill them, run `mlff align` first; --aligned says that they are crops."
    )
    return False


def is_small(backbone: str) -> bool:
    return backbone == "compact" or backbone.startswith("lightcnn")


def _default_size(backbone: str, aligned: bool) -> int:
    """A crop's own size, unless a timm model cannot take that."""
    if backbone in BUILT_IN:
        return (74 if aligned else 64) if is_small(backbone) else CROP
    for size in CROP, 128, 224:
        name, options = timm.describe(backbone, size)
        with suppress(SizeError):
            create_backbone(name, size, options)
            return size
    return 256


def backend_of(settings: Resolved) -> str:
    """The one that will run."""
    backends = mk.available_backends(settings.device, getattr(torch, settings.precision))
    if settings.backend not in ("auto", *backends):
        raise MlffError(
            f"backend: got {settings.backend!r}, expected auto or one of {', '.join(backends)}"
        )
    return backends[0] if settings.backend == "auto" else settings.backend


def resolve(settings: Settings, faces: Faces, device: torch.device) -> Resolved:
    """`faces` are the training photos."""
    photos, on_gpu = len(faces), device.type == "cuda"
    large = photos >= LARGE_SET
    backbone = settings.backbone or ("iresnet50" if on_gpu and large else "compact")
    if settings.pretrained and backbone in BUILT_IN:
        raise MlffError(f"pretrained: {backbone} has no weights to download; name a timm backbone")
    if settings.weights and not backbone.startswith("iresnet"):
        raise MlffError(
            f"weights: they are for an iresnet backbone, but the backbone is {backbone}"
        )
    small = is_small(backbone)
    aligned = looks_aligned(faces) if settings.aligned is None else settings.aligned
    trained = settings.pretrained or bool(settings.weights)
    gentle = large and not small
    defaults: dict[str, Any] = {
        "backbone": backbone,
        "size": settings.size or _default_size(backbone, aligned),
        "dim": 512 if not small else 384 if len(faces.people) >= MANY_PEOPLE else 128,
        "epochs": max(20, min(80, 130_000 // photos)),
        "batch_size": 512 if on_gpu and large else 64 if photos > 1000 else 32,
        "learning_rate": 1e-3 if trained and not settings.freeze else 5e-3 if gentle else 1.5e-2,
        "weight_decay": 0.05 if trained or gentle else 0.15,
        "precision": fast_precision(device),
        "workers": min(
            8, max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)
        ),
        "aligned": aligned,
        "device": str(device),
        **dict.fromkeys(("weights", "people", "label_column", "detector"), ""),
    }
    resolved = Resolved(
        **defaults | {name: x for name, x in asdict(settings).items() if x is not None}
    )
    backend_of(resolved)
    return resolved


def architecture_of(settings: Resolved) -> Architecture:
    small = is_small(settings.backbone)
    # The edge of a five-point crop is mostly background, which a small network is better without.
    border = settings.size // 14 if small and settings.aligned else 0
    backbone, options = timm.describe(settings.backbone, settings.size)
    shape = settings.size, settings.dim, settings.subspaces
    return Architecture(settings.method, backbone, *shape, border, small, options)
