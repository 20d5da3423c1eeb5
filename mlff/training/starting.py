"""`--weights`: the settings that a trained model decides, and copying it into a new network."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..errors import MlffError
from ..models.backbones import BUILT_IN
from ..models.embedder import Embedder
from ..models.loading import load
from ..models.model import FaceModel, is_face_model, model_file, open_face_model
from ..models.network import FaceNetwork
from ..models.pretrained import insightface
from ..models.pretrained.base import TorchModel
from .insightface import insightface_settings, load_insightface
from .settings import Resolved, Settings

OF_THE_HEAD = "subspaces", "levels", "subspace_fusion", "decision_fusion", "template"


def _is_file_that(recognises: Callable[[bytes], bool], weights: str) -> bool:
    if not (weights and (path := model_file(weights)).is_file()):
        return False
    with path.open("rb") as file:
        return recognises(file.read(64))


def earlier_run(weights: str) -> FaceModel | None:
    """None for others' weights, which record nothing of their training."""
    if not _is_file_that(is_face_model, weights):
        return None
    return open_face_model(model_file(weights), torch.device("cpu"))


def _open(weights: str) -> FaceModel | TorchModel:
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


def with_weights(given: Settings, are_crops: bool) -> Settings:
    """Fills in what the weights decide, and refuses settings that disagree with them."""
    if not given.weights:
        if given.reuse not in (None, "backbone"):
            raise MlffError(f"reuse: got {given.reuse}, but there are no --weights to reuse")
        return given
    if _is_file_that(insightface.recognises, given.weights):
        return replace(given, **insightface_settings(given))
    model = _open(given.weights)
    offered, decided = _offer(model, given.weights)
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


def fill(network: FaceNetwork, settings: Resolved) -> None:
    """Copies the weights into the parts that are reused."""
    if _is_file_that(insightface.recognises, settings.weights):
        load_insightface(network, settings.weights, whole=settings.freeze)
        return
    source = _open(settings.weights).as_module().get_submodule("network")
    parts: list[tuple[torch.nn.Module, torch.nn.Module]]
    if not isinstance(source, FaceNetwork):
        own = source if settings.backbone == "dlib" else source.get_submodule("backbone")
        parts = [(network.backbone, own)]
    elif settings.reuse == "network":
        parts = [(network, source)]
    else:
        parts = [(network.backbone, source.backbone)]
        parts += [(network.heads[-1], source.heads[-1])] * (settings.reuse == "embedding")
    try:
        for part, trained in parts:
            part.load_state_dict(trained.state_dict())
    except RuntimeError as error:
        raise MlffError(
            f"weights: {settings.weights} does not fit these settings: {error}"
        ) from error
