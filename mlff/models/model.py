"""A trained face model: its network, and what it knows about its training."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..cores import sharing_cores
from ..data.alignment import CROP, Detector
from ..data.content import Digests, picture_digest
from ..data.faces import Indices, Photo
from ..data.folders import is_marked_aligned
from ..data.images import Pixels, as_pixels, refuse_blank, resize
from ..data.threads import map_batches
from ..devices import choose_device
from ..errors import ImageError, NoFaceError
from ..files import StrPath
from .architecture import Architecture
from .calibration import Calibration
from .network import FaceNetwork
from .storage import open_tensors, prefixed, save_tensors, without_prefix
from .training_photos import KnownBy

log = logging.getLogger(__name__)

DECODED_AT_ONCE = 128
MODEL_FILE, KIND = "model.safetensors", "face model"
Templates = NDArray[np.float32]
Failures = dict[int, ImageError]


@dataclass(frozen=True)
class Scan:
    """Of the images that can be used, in order; and the others' errors by position."""

    features: Tensor  # [N, len(network.feature_names), dim]
    pictures: Digests  # of each image as the network got it
    failures: Failures

    def features_of(self, chosen: NDArray[np.bool_]) -> Tensor:
        return self.features[torch.from_numpy(chosen)]


@dataclass(eq=False)
class FaceModel:
    """Images are paths, bytes, PIL images, or uint8 RGB arrays or tensors.

    A model that was trained on aligned crops finds and aligns the face in each image, except in one
    of 112 × 112 pixels, which it takes for a crop. `aligned=True` or `False` says instead that all
    of the images are crops, or that none is. Any other model takes each image whole.
    """

    network: FaceNetwork
    class_weight: Tensor = field(repr=False)
    people: list[str] = field(repr=False)
    photos: Digests = field(repr=False)  # of those it was trained on
    aligned: bool
    pretrained: bool  # it started from weights that others trained, on people unknown
    calibration: Calibration | None = None
    detector: Detector = field(default_factory=Detector, repr=False)
    photo_classes: Indices | None = field(default=None, repr=False)  # for each of `photos`
    photos_known_by: KnownBy = "content"

    def __post_init__(self) -> None:
        self.network.eval().requires_grad_(False)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def template_size(self) -> int:
        return len(self.network.feature_names) * self.network.architecture.dim

    def embed(self, images: Any, *, aligned: bool | None = None, unit: bool = True) -> Templates:
        """float32 [N, D]; the dot product of two is their similarity. Raises if any image fails.

        With `unit=False` the dot product is equation 8 as the paper has it, not scaled to 1.
        """
        scans = self._scan_batches(images, aligned, strict=True)
        return torch.cat([self.network.templates(x.features, unit).cpu() for x in scans]).numpy()

    def embed_each(self, images: Any, *, aligned: bool | None = None) -> tuple[Templates, Failures]:
        """The templates of the images that can be used, and the others' errors by position."""
        features, failures = self.features(images, aligned=aligned)
        return self.network.templates(features).cpu().numpy(), failures

    def features(self, images: Any, *, aligned: bool | None = None) -> tuple[Tensor, Failures]:
        """As `embed_each`, but the network's features [N, len(network.feature_names), dim]."""
        scan = self.scan(images, aligned=aligned)
        return scan.features, scan.failures

    def scan(self, images: Any, *, aligned: bool | None = None, strict: bool = False) -> Scan:
        """As `features`, with each picture's digest. With `strict`, a failure raises."""
        parts = list(self._scan_batches(images, aligned, strict))
        return Scan(
            torch.cat([part.features for part in parts]),
            np.concatenate([part.pictures for part in parts]),
            {position: error for part in parts for position, error in part.failures.items()},
        )

    def prepare(self, image: Any, aligned: bool | None = None) -> Pixels:
        """An image as the network gets it."""
        pixels = image.read() if isinstance(image, Photo) else as_pixels(image)
        is_crop = pixels.shape[:2] == (CROP, CROP) if aligned is None else aligned
        if self.aligned and not is_crop:
            pixels = self.detector.align(pixels)
        else:
            refuse_blank(pixels)
        return resize(pixels, self.network.architecture.size)

    def _attempt(self, position: int, image: Any, aligned: bool | None) -> Pixels | ImageError:
        is_path = isinstance(image, (str, os.PathLike))
        if is_path and not position and not self.aligned and is_marked_aligned(Path(image)):
            log.warning("%s is an aligned crop, but the model was trained on whole photos", image)
        try:
            return self.prepare(image, aligned)
        except NoFaceError as error:
            name = image if is_path or isinstance(image, Photo) else f"image {position}"
            return NoFaceError(f"{name}: {error}")
        except ImageError as error:
            return error

    def _scan_batches(self, images: Any, aligned: bool | None, strict: bool) -> Iterator[Scan]:
        single = images.ndim < 4 if hasattr(images, "ndim") else isinstance(images, (str, bytes))
        numbered = enumerate([images] if single or not isinstance(images, Iterable) else images)
        # On a CPU, decoding ahead would stall the network's threads.
        ahead = self.device.type != "cpu"
        batches = map_batches(
            lambda x: self._attempt(*x, aligned), numbered, DECODED_AT_ONCE, ahead
        )
        yield Scan(self._forward([]), np.zeros(0, np.int64), {})
        with sharing_cores() as share_cores:
            for index, results in enumerate(batches):
                placed = enumerate(results, index * DECODED_AT_ONCE)
                failures = {position: x for position, x in placed if isinstance(x, ImageError)}
                if failures and strict:
                    raise next(iter(failures.values()))
                prepared = [x for x in results if not isinstance(x, ImageError)]
                pictures = np.array(list(map(picture_digest, prepared)), np.int64)
                share_cores()
                yield Scan(self._forward(prepared), pictures, failures)

    def _forward(self, prepared: list[Pixels]) -> Tensor:
        architecture, device = self.network.architecture, self.device
        if not prepared:
            return torch.empty(0, len(self.network.feature_names), architecture.dim, device=device)
        pixels = torch.from_numpy(np.stack(prepared)).to(device)
        # So many images' activations fit a CPU's cache.
        in_cache = (
            4 if architecture.size >= CROP else 64 if architecture.backbone == "compact" else 24
        )
        parts = pixels.split(in_cache) if pixels.is_cpu else [pixels]
        with torch.autocast(device.type, enabled=False):
            return torch.cat([self.network(part) for part in parts])

    def fingerprint(self) -> str:
        """Equal for two models only if their templates are. Calibration does not change it."""
        digest = hashlib.sha256(
            json.dumps(
                [self.network.architecture.identity(), self.aligned], sort_keys=True
            ).encode()
        )
        for _, tensor in sorted(self.network.state_dict().items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: StrPath) -> None:
        """It replaces a face model that is there, and no other file."""
        info = {
            "architecture": asdict(self.network.architecture),
            "aligned": self.aligned,
            "pretrained": self.pretrained,
            "calibration": self.calibration and asdict(self.calibration),
            "photos_known_by": self.photos_known_by,
        }
        tensors = {
            "class_weight": self.class_weight,
            "photos": torch.from_numpy(self.photos),
            # A tensor, because millions of names would not fit the header.
            "people": torch.frombuffer(
                bytearray(json.dumps(self.people).encode()), dtype=torch.uint8
            ),
        }
        if self.photo_classes is not None:
            tensors["photo_classes"] = torch.from_numpy(self.photo_classes).int()
        save_tensors(path, KIND, info, tensors | prefixed("network", self.network.state_dict()))


def model_file(path: StrPath) -> Path:
    """A run's folder stands for the model in it."""
    return Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)


def load(
    path: StrPath, *, device: str | torch.device | None = None, detector: StrPath | None = None
) -> FaceModel:
    """Opens a model file or a run's folder, on the GPU if there is one."""
    target = choose_device(device)
    with open_tensors(model_file(path), KIND) as stored, torch.random.fork_rng(devices=[]):
        info, tensors = (
            _from_version1(stored.info) if stored.version == 1 else stored.info,
            stored.tensors,
        )
        network = FaceNetwork(Architecture(**info["architecture"]))
        network.load_state_dict(without_prefix("network", tensors))
        people = json.loads(tensors["people"].numpy().tobytes())
        if tensors["class_weight"].shape != (len(people), network.architecture.dim):
            raise ValueError("its class weights do not fit its people")
        return FaceModel(
            network.to(target),
            tensors["class_weight"],
            people,
            tensors["photos"].numpy(),
            info["aligned"],
            info["pretrained"],
            info["calibration"] and Calibration(**info["calibration"]),
            Detector(detector),
            tensors["photo_classes"].long().numpy() if "photo_classes" in tensors else None,
            info["photos_known_by"],
        )


def _from_version1(info: dict[str, Any]) -> dict[str, Any]:
    if calibration := info["calibration"]:
        calibration["lowest_measured"] = calibration["rates"][-1]
    return info | {"photos_known_by": "name"}
