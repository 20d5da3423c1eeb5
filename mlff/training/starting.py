"""`--weights`: the settings that a trained model decides, and copying it into a new network."""

import json
from dataclasses import replace
from typing import Any

import torch

from ..errors import MlffError
from ..models.backbones import BUILT_IN
from ..models.embedder import Embedder
from ..models.loading import first_bytes, load
from ..models.model import FaceModel, model_file
from ..models.network import FaceNetwork
from ..models.pretrained import insightface
from ..models.pretrained.base import TorchModel
from ..models.pretrained.insightface import State
from ..models.storage import without_prefix
from .insightface import insightface_settings, load_insightface
from .settings import Resolved, Settings

OF_THE_HEAD = "subspaces", "levels", "subspace_fusion", "decision_fusion", "template"
Source = FaceModel | TorchModel | State


def open_weights(weights: str) -> Source | None:
    """InsightFace's file is taken as it is, since a backbone without its last layer will do."""
    if not weights:
        return None
    if insightface.recognises(first_bytes(weights)):
        return insightface.read_state(model_file(weights))
    model: Embedder = load(weights, device="cpu")
    if not isinstance(model, (FaceModel, TorchModel)):
        raise MlffError(
            f"weights: {weights} is an ONNX file, which cannot be trained; use the run or the "
            "backbone.pth that it came from"
        )
    return model


def _offer(model: FaceModel | TorchModel, weights: str) -> tuple[str, dict[str, Any]]:
    """The most of it that can be reused, and its backbone's settings."""
    if isinstance(model, FaceModel):
        source = model.network.architecture
        options = json.dumps(source.backbone_options) if source.backbone_options else None
        reuse = "network" if source.method == "mlff" else "embedding"
        return reuse, {"backbone": source.backbone, "backbone_options": options}
    if model.backbone_settings is None:
        raise MlffError(f"weights: {weights} is a kind of model that cannot be fine-tuned")
    return "embedding", dict(model.backbone_settings)


def with_weights(given: Settings, model: Source | None, are_crops: bool) -> Settings:
    """Fills in what the weights decide, and refuses settings that disagree with them."""
    if model is None:
        if given.reuse not in (None, "backbone"):
            raise MlffError(f"reuse: got {given.reuse}, but there are no --weights to reuse")
        return given
    if isinstance(model, dict):
        return replace(given, **insightface_settings(given, model))
    offered, decided = _offer(model, str(given.weights))
    reuse = given.reuse or offered
    if reuse == "network" and offered != "network":
        raise MlffError(f"reuse: {given.weights} has no head of MLFF's; it gives its {offered}")
    if reuse != "backbone" or decided["backbone"] not in BUILT_IN:
        decided["size"] = model.framing.size
    if reuse != "backbone":
        decided["dim"] = model.feature_shape[1]
        if given.aligned is None and model.aligned and not are_crops:
            raise MlffError(
                f"{given.weights} takes aligned crops, and these photos seem to be none: run "
                "`mlff align` first, or say with --aligned that they are"
            )
    if reuse == "network" and isinstance(model, FaceModel):
        source = model.network.architecture
        decided |= {name: getattr(source, name) for name in ("method", *OF_THE_HEAD)}
    defaults = Settings()
    for name, value in decided.items():
        if getattr(given, name) not in (value, getattr(defaults, name)):
            less = "backbone" if name in ("size", "dim") else "embedding"
            way_out = "" if name == "backbone" else f"; --reuse {less} takes only that part"
            has = "all of them" if name == "levels" and value is None else repr(value)
            raise MlffError(
                f"{name}: got {getattr(given, name)!r}, but {given.weights} has {has}{way_out}"
            )
    if reuse != "backbone":
        decided["aligned"] = model.aligned if given.aligned is None else given.aligned
        decided.setdefault("template", given.template or "last-level")
    decided["reuse"] = reuse
    return replace(given, **decided)


def fill(network: FaceNetwork, source: Source, settings: Resolved) -> None:
    """Copies the weights into the parts that are reused."""
    if isinstance(source, dict):
        load_insightface(network, source, settings.weights, whole=settings.freeze)
        return
    parts: list[tuple[torch.nn.Module, State]]
    if isinstance(source, TorchModel):
        state = source.state_dict()
        own = state if settings.backbone == "dlib" else without_prefix("backbone", state)
        parts = [(network.backbone, own)]
    elif settings.reuse == "network":
        parts = [(network, source.network.state_dict())]
    else:
        parts = [(network.backbone, source.network.backbone.state_dict())]
        if settings.reuse == "embedding":
            parts.append((network.heads[-1], source.network.heads[-1].state_dict()))
    try:
        for part, trained in parts:
            part.load_state_dict(trained)
    except RuntimeError as error:
        raise MlffError(
            f"weights: {settings.weights} does not fit these settings: {error}"
        ) from error
