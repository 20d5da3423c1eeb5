"""What everything else needs of a model: from images to templates."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import mlff_kernels as mk

from ..cores import sharing_cores
from ..data.content import Digests
from ..data.faces import Indices, Photo
from ..data.folders import is_marked_aligned
from ..data.images import Pixels, as_pixels
from ..data.threads import map_batches
from ..errors import ImageError, MlffError, NoFaceError, PoorFaceError
from ..faces.alignment import Framing, Points
from ..faces.crop_pattern import has_crop_size
from ..faces.cutting import Box, Cut, Cutter
from ..faces.detection import Detector, Wanted
from .calibration import Calibration
from .training_photos import KnownBy

log = logging.getLogger(__name__)

DECODED_AT_ONCE = 192
Templates = NDArray[np.float32]
Failures = dict[int, ImageError]
Precision = Literal["auto", "float32"]


@dataclass(frozen=True, eq=False)
class Face:
    """One face in an image, as `Embedder.faces` finds it."""

    box: Box  # left, top, right and bottom, in the upright image's pixels
    landmarks: Points = field(repr=False)  # [5, 2]: the eyes, the nose and the mouth's corners
    score: float  # the detector's, from 0 to 1; 1 for an image that was taken whole
    quality: float  # from 0 to 1
    template: Templates = field(repr=False)
    image: int  # the image's position among those that were given
    refusal: str | None  # why it is too poor to judge, if it is
    picture: int = field(repr=False)  # a digest of its pixels
    rival: bool = field(repr=False)  # it is prominent enough to be meant instead of the subject


@dataclass(frozen=True)
class Scan:
    """Of the images that can be used, in order; and the others' errors by position."""

    features: Tensor  # [N, len(model.feature_names), dim]
    pictures: Digests  # of each image as the network got it
    qualities: NDArray[np.float64]
    failures: Failures

    def features_of(self, chosen: NDArray[np.bool_]) -> Tensor:
        return self.features[torch.from_numpy(chosen)]


@dataclass(frozen=True)
class _Batch:
    positions: list[int]  # of each cut's image
    cuts: list[Cut]
    features: Tensor
    failures: Failures


def as_images(images: Any) -> Iterable[Any]:
    """One image stands for a list of one."""
    single = images.ndim < 4 if hasattr(images, "ndim") else isinstance(images, (str, bytes))
    return [images] if single or not isinstance(images, Iterable) else images


def by_image(faces: Iterable[Face]) -> dict[int, list[Face]]:
    """By their images' positions, for faces that are in that order."""
    return {at: list(group) for at, group in groupby(faces, lambda face: face.image)}


def check_model(model: object) -> None:
    if not isinstance(model, Embedder):
        raise MlffError(f"model: got {type(model).__name__}, expected what mlff.load gives")


def image_name(image: Any, position: int) -> str:
    return str(image) if isinstance(image, (str, os.PathLike, Photo)) else f"image {position}"


class Embedder(ABC):
    """A face model of any kind, as `mlff.load` gives it.

    Images are paths, bytes, PIL images, or uint8 RGB arrays or tensors. An image's subject is its
    most prominent face.

    A model of aligned crops finds and aligns the faces in each image, except in one of 112 × 112
    pixels that looks like a crop. `aligned=True` says instead that all are crops, to be embedded
    exactly as they are, and `False` that none is. Any other model takes each image whole.
    """

    aligned: bool
    calibration: Calibration | None
    detector: Detector
    precision: Precision
    # What is known of its training.
    people: list[str]
    earlier_people: list[str]  # only the run that it was fine-tuned from had classes for them
    photos: Digests
    photo_classes: Indices | None
    photos_known_by: KnownBy
    pretrained: bool  # others trained it, or its first weights, on people unknown

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where the network runs."""

    @property
    @abstractmethod
    def framing(self) -> Framing:
        """The size of the crops that the network takes, and where the face lies in them."""

    @property
    @abstractmethod
    def mirror(self) -> bool:
        """Whether it averages an image with its mirror image."""

    @property
    @abstractmethod
    def feature_shape(self) -> tuple[int, int]:
        """The number of its features, and their width."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for two models only if their templates can be compared."""

    @abstractmethod
    def as_module(self) -> nn.Module:
        """From uint8 [B, S, S, 3] to templates, in float32 on the CPU."""

    @abstractmethod
    def _features(self, pixels: Tensor, mirror: bool) -> Tensor:
        """uint8 [B, S, S, 3] on the CPU -> float32 [B, *feature_shape] on the device."""

    @property
    def everyone_trained_on(self) -> list[str]:
        """As far as that is known, in the order that `photo_classes` numbers them."""
        return self.people + self.earlier_people

    @property
    def template_size(self) -> int:
        """D, the length of a template."""
        return self.feature_shape[0] * self.feature_shape[1]

    def templates(self, features: Tensor, unit: bool = True) -> Tensor:
        """Templates [N, D], from features [N, *feature_shape]. `unit` is as in `embed`."""
        return mk.reference.normalize(features[:, 0]) if unit else features[:, 0]

    def scorings(self, features: Tensor) -> dict[str, Tensor]:
        """Vectors whose dot products are worth reporting, by name. The last are the templates."""
        return {"embedding": self.templates(features)}

    def embed(self, images: Any, *, aligned: bool | None = None, unit: bool = True) -> Templates:
        """The template of each image's subject. The dot product of two is their similarity.

        Args:
            images: one image, or N of them.
            aligned: whether the images are five-point crops; by default, each is looked at.
            unit: whether to scale templates to length 1. Without it, the dot product is equation 8
                as the paper has it, and a pretrained model gives its makers' embedding.

        Returns:
            float32 [N, D].

        Raises:
            ImageError: an image cannot be read, or has no face that can be judged.
        """
        batches = self._batches(images, aligned, strict=True)
        return torch.cat([self.templates(x.features, unit).cpu() for x in batches]).numpy()

    def embed_each(self, images: Any, *, aligned: bool | None = None) -> tuple[Templates, Failures]:
        """As `embed`, but an image that cannot be used does not stop the others.

        Returns:
            The templates [usable, D] in order, and the other images' errors by position.
        """
        features, failures = self.features(images, aligned=aligned)
        return self.templates(features).cpu().numpy(), failures

    def features(self, images: Any, *, aligned: bool | None = None) -> tuple[Tensor, Failures]:
        """As `embed_each`, but the network's features [N, *feature_shape]."""
        parts = [(x.features, x.failures) for x in self._batches(images, aligned)]
        return torch.cat([x for x, _ in parts]), {i: x for _, y in parts for i, x in y.items()}

    def scan(
        self,
        images: Any,
        *,
        aligned: bool | None = None,
        strict: bool = False,
        mirror: bool = False,
    ) -> Scan:
        """As `features`, with each picture's digest and quality. With `strict`, a failure raises.
        With `mirror`, any model averages with the mirror image."""
        features, pictures, qualities, failures = [], [], [], Failures()
        for batch in self._batches(images, aligned, strict=strict, mirror=mirror):
            features.append(batch.features)
            pictures += [cut.picture for cut in batch.cuts]
            qualities += [cut.quality.value for cut in batch.cuts]
            failures |= batch.failures
        return Scan(
            torch.cat(features), np.array(pictures, np.int64), np.array(qualities), failures
        )

    def faces(self, image: Any, *, aligned: bool | None = None) -> list[Face]:
        """Every face in one image.

        Args:
            image: one image.
            aligned: whether it is a five-point crop; by default, it is looked at.

        Returns:
            The faces, the subject first; an empty list if there is none. Those that are too poor
            to judge have a `refusal`.
        """
        found, failures = self.faces_of_each([image], aligned=aligned)
        if failures and not isinstance(failures[0], NoFaceError):
            raise failures[0]
        return found

    def faces_of_each(
        self, images: Any, *, aligned: bool | None = None, wanted: Wanted = "everyone"
    ) -> tuple[list[Face], Failures]:
        """The images' faces in order, and by position the errors of images that gave none."""
        found, failures = [], Failures()
        for batch in self._batches(images, aligned, wanted):
            templates = self.templates(batch.features).cpu().numpy()
            found += [
                Face(
                    x.box,
                    x.landmarks,
                    x.score,
                    x.quality.value,
                    template,
                    at,
                    x.refusal,
                    x.picture,
                    x.rival,
                )
                for at, x, template in zip(batch.positions, batch.cuts, templates, strict=True)
            ]
            failures |= batch.failures
        return found, failures

    def maps(self, crops: Pixels) -> list[Tensor]:
        """The network's feature maps [N, C, H, W], from shallow to deep, in float32 on the CPU, for
        uint8 [N, S, S, 3] as `prepare` gives them. There are none where a model hides them."""
        return []

    def prepare(self, image: Any, aligned: bool | None = None) -> Pixels:
        """An image's subject as the network gets it."""
        return self._cut(Cutter(self.detector, self.framing), image, aligned, "subject")[0].pixels

    def _cut(self, cutter: Cutter, image: Any, aligned: bool | None, wanted: Wanted) -> list[Cut]:
        pixels = image.read() if isinstance(image, Photo) else as_pixels(image)
        if aligned or not self.aligned:
            return [cutter.given(pixels)]
        if aligned is None and has_crop_size(pixels):
            file = Path(str(image)) if isinstance(image, (str, os.PathLike, Photo)) else None
            cuts = cutter.crop_or_photo(pixels, wanted, file)
        else:
            cuts = cutter.photo(pixels, wanted)
        if wanted == "subject" and (reason := cuts[0].refusal):
            raise PoorFaceError(reason)
        return cuts

    def _batches(
        self,
        images: Any,
        aligned: bool | None,
        wanted: Wanted = "subject",
        strict: bool = False,
        mirror: bool = False,
    ) -> Iterator[_Batch]:
        cutter = Cutter(self.detector, self.framing)

        def attempt(numbered: tuple[int, Any]) -> list[Cut] | ImageError:
            position, image = numbered
            is_path = isinstance(image, (str, os.PathLike))
            if is_path and not position and not self.aligned and is_marked_aligned(Path(image)):
                log.warning(
                    "%s is an aligned crop, but the model was trained on whole photos", image
                )
            try:
                return self._cut(cutter, image, aligned, wanted)
            except (NoFaceError, PoorFaceError) as error:
                return type(error)(f"{image_name(image, position)}: {error}")
            except ImageError as error:  # without the traceback, which holds the image
                return type(error)(*error.args)

        # On a CPU, decoding ahead would stall the network's threads.
        ahead = self.device.type != "cpu"
        batches = map_batches(attempt, enumerate(as_images(images)), DECODED_AT_ONCE, ahead)
        index = -1
        with sharing_cores() as share_cores:
            for index, results in enumerate(batches):
                placed = list(enumerate(results, index * DECODED_AT_ONCE))
                failures = {position: x for position, x in placed if isinstance(x, ImageError)}
                if failures and strict:
                    raise next(iter(failures.values()))
                found = [(at, cut) for at, x in placed if isinstance(x, list) for cut in x]
                positions, cuts = [at for at, _ in found], [cut for _, cut in found]
                share_cores()
                yield _Batch(positions, cuts, self._forward(cuts, mirror), failures)
        if index < 0:  # so that there is something to concatenate
            yield _Batch([], [], self._forward([], mirror), {})

    def _forward(self, cuts: list[Cut], mirror: bool) -> Tensor:
        if not cuts:
            return torch.empty(0, *self.feature_shape, device=self.device)
        pixels = torch.from_numpy(np.stack([cut.pixels for cut in cuts]))
        with torch.autocast(self.device.type, enabled=False), torch.no_grad():
            return self._features(pixels, mirror or self.mirror)
