"""Which of a data set's people a model has seen, and which of its photos it can use."""

import logging
from collections.abc import Collection

import numpy as np
from torch import Tensor

from ..data.faces import Faces
from ..data.tables import plain_name
from ..errors import MlffError
from .model import FaceModel, Failures

log = logging.getLogger(__name__)


def are_numbers(people: Collection[str]) -> bool:
    return all(name.isdecimal() for name in people)


def was_trained_on(model: FaceModel, people: Collection[str]) -> list[str]:
    trained = set(map(plain_name, model.people))
    return [name for name in people if plain_name(name) in trained]


def overlap(model: FaceModel, people: set[str] | None) -> str:
    """Whether a result is one on unseen people, as far as names can tell."""
    if people is None or are_numbers(people) or are_numbers(model.people):
        return "overlap unknown"
    if seen := was_trained_on(model, people):
        return f"trained on {len(seen)} of these {len(people)} people"
    return "overlap unknown" if model.pretrained else "unseen people"


def report_failures(failures: Failures, images: int) -> None:
    for error in failures.values():
        log.warning("%s", error)
    if len(failures) == images:
        raise MlffError(f"none of the {images} images can be used")


def usable_features(model: FaceModel, faces: Faces, aligned: bool | None) -> tuple[Tensor, Faces]:
    """The features of the photos that can be used, and those photos."""
    if aligned is None and faces.aligned:
        aligned = True
    features, failures = model.features(faces.photos(), aligned=aligned)
    report_failures(failures, len(faces))
    return features, faces.take(np.delete(np.arange(len(faces)), list(failures)))
