"""A trained face model: its network, and what it knows about its training."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import mlff_kernels as mk

from ..data.content import Digests
from ..data.faces import Indices
from ..data.images import Pixels
from ..faces.alignment import Framing
from ..faces.detection import Detector
from ..files import StrPath
from .acceleration import Accelerator, ToTemplates, maps_of
from .architecture import Architecture
from .backbones import traits
from .calibration import Calibration
from .embedder import Embedder, Precision
from .network import FaceNetwork
from .storage import names_of, names_tensor, open_tensors, prefixed, save_tensors, without_prefix
from .training_photos import KnownBy

MODEL_FILE, KIND = "model.safetensors", "face model"


@dataclass(eq=False)
class FaceModel(Embedder):
    """A model that `mlff.train` made."""

    _network: FaceNetwork
    class_weight: Tensor = field(repr=False)
    people: list[str] = field(repr=False)
    photos: Digests = field(repr=False)  # of those it was trained on
    aligned: bool
    pretrained: bool
    calibration: Calibration | None = None
    detector: Detector = field(default_factory=Detector, repr=False)
    photo_classes: Indices | None = field(default=None, repr=False)  # for each of `photos`
    photos_known_by: KnownBy = "content"
    precision: Precision = "auto"
    earlier_people: list[str] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self._network.eval().requires_grad_(False)
        self._accelerator = Accelerator(watched=True)

    @property
    def network(self) -> FaceNetwork:
        """Whoever has it can change it, so from now on each call looks for changes."""
        self._accelerator.watched = True
        return self._network

    @property
    def device(self) -> torch.device:
        return next(self._network.parameters()).device

    @property
    def framing(self) -> Framing:
        architecture = self._network.architecture
        return traits(architecture.backbone).framing or Framing(architecture.size)

    @property
    def mirror(self) -> bool:
        return self._network.architecture.mirror

    @mirror.setter
    def mirror(self, mirror: bool) -> None:
        self._network.architecture = replace(self._network.architecture, mirror=mirror)

    @property
    def feature_shape(self) -> tuple[int, int]:
        return len(self._network.feature_names), self._network.architecture.dim

    @property
    def template_size(self) -> int:
        return self._network.template_size

    def templates(self, features: Tensor, unit: bool = True) -> Tensor:
        return self._network.templates(features, unit)

    def scorings(self, features: Tensor) -> dict[str, Tensor]:
        """Equation 6 for each feature, equation 8 as it is and at length 1, and the templates."""
        each = mk.reference.normalize(features).unbind(1)
        vectors = dict(zip(self._network.feature_names, each, strict=True))
        if self._network.fuses:
            vectors["equation 8"] = self.templates(features, unit=False)
            vectors["weighted similarity"] = self._network.weighted(features)
        if self._network.fuses and self._network.template != "equation-8":
            vectors["template"] = self.templates(features)
        elif not self._network.fuses:  # an embedding's feature is standardised
            vectors[self._network.feature_names[0]] = self.templates(features)
        return vectors

    def maps(self, crops: Pixels) -> list[Tensor]:
        return maps_of(self._network, crops)

    def as_module(self) -> nn.Module:
        return ToTemplates(self._network, self.mirror)

    def _features(self, pixels: Tensor, mirror: bool) -> Tensor:
        return self._accelerator(self._network, pixels, mirror, self.precision)

    def fingerprint(self) -> str:
        """Equal for two models only if their templates are. Calibration does not change it."""
        digest = hashlib.sha256(
            json.dumps(
                [self._network.architecture.identity(), self.aligned], sort_keys=True
            ).encode()
        )
        for _, tensor in sorted(self._network.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: StrPath) -> None:
        """It replaces a face model that is there, and no other file."""
        info = {
            "architecture": asdict(self._network.architecture),
            "aligned": self.aligned,
            "pretrained": self.pretrained,
            "calibration": self.calibration and asdict(self.calibration),
            "photos_known_by": self.photos_known_by,
        }
        tensors = {
            "class_weight": self.class_weight,
            "photos": torch.from_numpy(self.photos),
            "people": names_tensor(self.people),
        }
        if self.earlier_people:
            tensors["earlier_people"] = names_tensor(self.earlier_people)
        if self.photo_classes is not None:
            tensors["photo_classes"] = torch.from_numpy(self.photo_classes).int()
        save_tensors(path, KIND, info, tensors | prefixed("network", self._network.state_dict()))


def model_file(path: StrPath) -> Path:
    """A run's folder stands for the model in it."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def is_face_model(head: bytes) -> bool:
    """By a file's first bytes, which only show that it is safetensors."""
    return head[5:9] == b"\0\0\0{"


def open_face_model(path: Path, device: torch.device) -> FaceModel:
    with open_tensors(path, KIND) as stored, torch.random.fork_rng(devices=[]):
        info, tensors = (
            _from_version1(stored.info) if stored.version == 1 else stored.info,
            stored.tensors,
        )
        network = FaceNetwork(Architecture(**info["architecture"]))
        network.load_state_dict(without_prefix("network", tensors))
        people = names_of(tensors["people"])
        if tensors["class_weight"].shape != (len(people), network.architecture.dim):
            raise ValueError("its class weights do not fit its people")
        model = FaceModel(
            network.to(device),
            tensors["class_weight"],
            people,
            tensors["photos"].numpy(),
            info["aligned"],
            info["pretrained"],
            # One that records no quality was set on good crops, or on pictures of an unknown kind.
            info["calibration"]
            and Calibration(**{"quality": +info["aligned"]} | info["calibration"]),
            Detector(),
            tensors["photo_classes"].long().numpy() if "photo_classes" in tensors else None,
            info["photos_known_by"],
            earlier_people=names_of(tensors["earlier_people"])
            if "earlier_people" in tensors
            else [],
        )
        model._accelerator.watched = False  # nobody else has this network yet
        return model


def _from_version1(info: dict[str, Any]) -> dict[str, Any]:
    if calibration := info["calibration"]:
        calibration["lowest_measured"] = calibration["rates"][-1]
    return info | {"photos_known_by": "name"}
