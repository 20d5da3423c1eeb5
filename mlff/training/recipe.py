"""Chooses the settings that the user left open, from the data and the device."""

import logging
import os
from dataclasses import asdict, replace
from typing import Any

import torch

from ..data.alignment import CROP
from ..data.augment import Augmentation
from ..data.faces import Faces
from ..devices import fast_precision
from ..errors import ImageError, MlffError
from ..models.backbones import BUILT_IN
from ..models.network import Architecture
from .settings import Settings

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
    shapes = set()
    for index in range(0, len(faces), len(faces) // 32 + 1):
        try:
            shapes.add(faces.read(index).shape[:2])
        except ImageError:
            continue
    if shapes == {(CROP, CROP)}:
        log.info(
            "The photos are 112 × 112, so assuming they are aligned crops; --raw says otherwise."
        )
        return True
    log.info(
        "Assuming the photos are not aligned: the model will take each image whole. "
        "If faces do not fill them, run `mlff align` first; --aligned says that they are crops."
    )
    return False


def is_small(backbone: str) -> bool:
    return backbone == "compact" or backbone.startswith("lightcnn")


def resolve(settings: Settings, faces: Faces, device: torch.device) -> Settings:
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
        "size": (74 if aligned else 64) if small else CROP,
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
    }
    given = asdict(settings)
    return replace(settings, **{name: x for name, x in defaults.items() if given[name] is None})


def architecture_of(settings: Settings) -> Architecture:
    assert settings.backbone is not None and settings.size is not None and settings.dim is not None
    small = is_small(settings.backbone)
    # The edge of a five-point crop is mostly background, which a small network is better without.
    border = settings.size // 14 if small and settings.aligned else 0
    return Architecture(
        settings.method,
        settings.backbone,
        settings.size,
        settings.dim,
        settings.subspaces,
        border,
        small,
    )
