"""Chooses the settings that the user left open, from the data and the device."""

import json
import logging
import os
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
from ..models.backbones import BUILT_IN, default_size, takes, timm, traits
from .settings import Resolved, Settings

log = logging.getLogger(__name__)

AUGMENTATION = Augmentation(
    degrees=5, zoom=0.06, shift=0.035, light=0.4, tint=0.15, shade=0.3, grey=0.2, erase=0.4
)
# Chosen with dlib's weights, on a quarter of the training photos and on View 1's training people.
FINE_TUNING = {"learning_rate": 5e-3, "pretrained_rate": 1e-3, "weight_decay": 0.05}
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


def _default_size(backbone: str, aligned: bool) -> int:
    """A crop's own size, unless a timm model cannot take that."""

    def fits(size: int) -> bool:
        name, options = timm.describe(backbone, size)
        return takes(name, size, options)

    return default_size(backbone, aligned) or next(filter(fits, (CROP, 128, 224)), 256)


def backend_of(settings: Resolved) -> str:
    """The one that will run."""
    backends = mk.available_backends(settings.device, getattr(torch, settings.precision))
    if settings.backend not in ("auto", *backends):
        raise MlffError(
            f"backend: got {settings.backend!r}, expected auto or one of {', '.join(backends)}"
        )
    return backends[0] if settings.backend == "auto" else settings.backend


def check_margin(settings: Settings) -> None:
    """The kernels know which kinds there are, and which margins each takes."""
    x, labels = torch.ones(1, 1, device="cpu"), torch.zeros(1, dtype=torch.int64, device="cpu")
    try:
        mk.reference.margin_loss(x, x, labels, kind=settings.margin_kind, margin=settings.margin)
    except (ValueError, TypeError) as error:
        raise MlffError(
            f"margin_kind: got {settings.margin_kind!r}, expected a kind with one margin and no "
            "running statistics, such as additive or arc"
        ) from error


def resolve(settings: Settings, faces: Faces, device: torch.device) -> Resolved:
    """`faces` are the training photos."""
    photos, on_gpu = len(faces), device.type == "cuda"
    large = photos >= LARGE_SET
    backbone = settings.backbone or ("iresnet50" if on_gpu and large else "compact")
    if settings.pretrained and backbone in BUILT_IN:
        raise MlffError(f"pretrained: {backbone} has no weights to download; name a timm backbone")
    small = traits(backbone).small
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
        "reuse": "backbone",
        "subspace_fusion": True,
        "decision_fusion": True,
        "template": "projected",
        "pretrained_rate": 1.0,
        **dict.fromkeys(
            ("backbone_options", "weights", "people", "label_column", "validate", "detector"), ""
        ),
    }
    if settings.reuse in ("embedding", "network"):
        defaults |= FINE_TUNING | {"epochs": max(3, min(20, 20_000 // photos))}
    resolved = Resolved(
        **defaults | {name: x for name, x in asdict(settings).items() if x is not None}
    )
    backend_of(resolved)
    return resolved


def architecture_of(settings: Resolved) -> Architecture:
    kind = traits(settings.backbone)
    backbone, options = timm.describe(settings.backbone, settings.size)
    try:
        options |= json.loads(settings.backbone_options or "{}")
    except (ValueError, TypeError) as error:
        raise MlffError(f"backbone_options: expected a JSON object: {error}") from error
    same = (
        "method",
        "size",
        "dim",
        "subspaces",
        "levels",
        "subspace_fusion",
        "decision_fusion",
        "template",
    )
    return Architecture(
        backbone=backbone,
        # A five-point crop's edge is mostly background, which a small network is better without.
        border=settings.size // 14 if kind.small and settings.aligned else 0,
        mirror=kind.mirror,
        backbone_options=options,
        **{name: getattr(settings, name) for name in same},
    )
