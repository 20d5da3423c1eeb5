"""Comparing two photos, and setting the threshold that decides."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from ..data.faces import Faces
from ..data.sources import open_faces
from ..errors import MlffError
from ..files import StrPath
from ..models.calibration import Calibration
from ..models.coverage import are_numbers, usable_features, was_trained_on
from ..models.model import FaceModel

log = logging.getLogger(__name__)

MOST_PHOTOS = 6000  # 18 million pairs
MOST_PHOTOS_EACH = 10  # more of one person would add pairs, but little evidence


@dataclass(frozen=True)
class Comparison:
    similarity: float
    threshold: float | None  # None until the model is calibrated
    match: bool


def verify(
    model: FaceModel, first: object, second: object, *, aligned: bool | None = None
) -> Comparison:
    """A model that is not calibrated declares no match."""
    a, b = model.embed([first, second], aligned=aligned)
    similarity = float(a @ b)
    threshold = model.calibration.threshold() if model.calibration else None
    return Comparison(similarity, threshold, threshold is not None and similarity > threshold)


def calibrate(
    model: FaceModel, data: StrPath | Faces, far: float = 1e-3, *, aligned: bool | None = None
) -> dict[str, float | None]:
    """Sets `model.calibration` for a false-accept rate, from the people it was not trained on."""
    faces = data if isinstance(data, Faces) else open_faces(data)
    seen = was_trained_on(model, faces.people)
    if are_numbers(faces.people) and not np.isin(faces.fingerprints(), model.photos).any():
        log.warning("People here have numbers, not names: assuming that the model has seen none.")
    elif seen:
        log.info("Leaving out %d people that the model was trained on.", len(seen))
        faces = faces.take(~faces.shows(seen)).compact()
    if len(faces.people) < 2:
        raise MlffError(
            f"calibration needs people the model was not trained on; found {len(faces.people)}"
        )
    rng = np.random.default_rng(0)
    eligible = np.flatnonzero(faces.shuffled_places(rng) < MOST_PHOTOS_EACH)
    chosen = rng.permutation(eligible)[:MOST_PHOTOS]
    features, faces = usable_features(model, faces.take(chosen), aligned)

    templates = model.network.templates(features).cpu()
    labels = torch.from_numpy(faces.labels)
    scores, same = templates @ templates.T, labels[:, None] == labels
    people = len(labels.unique())
    model.calibration = Calibration.fit(scores[(~same).triu(1)].numpy(), people, far)
    threshold, genuine = model.calibration.threshold(), scores[same.triu(1)]
    return {
        "threshold": threshold,
        "far": far,
        "true_accept_rate": (genuine > threshold).double().mean().item() if len(genuine) else None,
        "people": people,
        "pairs": model.calibration.pairs,
    }
