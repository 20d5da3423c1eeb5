"""Comparing two photos, and setting the threshold that decides."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.faces import Faces, Indices
from ..data.sources import as_faces
from ..faces.quality import pair_quality
from ..files import StrPath
from ..models.calibration import DEFAULT_RATE, Calibration, check_people, check_rate
from ..models.embedder import Embedder, check_model
from ..models.overlap import UNKNOWN, Overlap
from ..models.scanning import scan_faces
from ..results import Result
from .database import is_gallery
from .gallery import Gallery
from .thresholds import (
    MAX_PHOTOS_EACH,
    UNCALIBRATED,
    check_threshold,
    enrolled_strangers,
    say_once,
    similarities,
    typical_quality,
)

log = logging.getLogger(__name__)

MAX_PHOTOS = 6000  # 18 million pairs
ONCE = "each counts once"
# Templates, their people, their qualities, and whether the model has seen those people.
Strangers = tuple[torch.Tensor, Indices, NDArray[np.float64], str]


@dataclass(frozen=True)
class Comparison:
    """What `verify` finds."""

    similarity: float
    threshold: float | None  # None until the model is calibrated
    match: bool


class CalibrationResult(Result):
    threshold: float
    far: float
    true_accept_rate: float | None  # None if nobody has two photos
    people: int
    pairs: int
    measured: bool  # false if the data cannot show the rate, and a fitted tail gave the threshold
    overlap: str  # "unseen people", or "overlap unknown"


def verify(
    model: Embedder,
    first: object,
    second: object,
    *,
    aligned: bool | None = None,
    threshold: float | None = None,
) -> Comparison:
    """Says whether two photos' subjects are one person.

    Args:
        model: what `mlff.load` gives.
        first, second: the images.
        aligned: whether the images are five-point crops; by default, each is looked at.
        threshold: a similarity to use as it is. By default it is the model's, raised if both faces
            are poor. A model that has none declares no match.

    Returns:
        The `similarity`, the `threshold` that was used, and whether they `match`.

    Raises:
        ImageError: an image cannot be read, or has no face that can be judged.
    """
    check_model(model)
    check_threshold(threshold)
    scan = model.scan([first, second], aligned=aligned, strict=True)
    a, b = model.templates(scan.features).cpu().numpy()
    if threshold is None and model.calibration:
        threshold = model.calibration.threshold(quality=float(pair_quality(*scan.qualities)))
    if threshold is None:
        say_once(model, UNCALIBRATED)
    similarity = float(a @ b)
    return Comparison(similarity, threshold, threshold is not None and similarity > threshold)


def _enrolled(model: Embedder, gallery: Gallery) -> Strangers:
    index = Gallery(gallery.path, model).index()
    rows = enrolled_strangers(model, index, MAX_PHOTOS)
    check_people(len(np.unique(index.owners[rows])))
    return (
        torch.from_numpy(index.templates[rows]),
        index.owners[rows],
        index.qualities[rows],
        UNKNOWN,
    )


def _photographed(model: Embedder, data: StrPath | Faces, aligned: bool | None) -> Strangers:
    faces, rng = as_faces(data), np.random.default_rng(0)
    if len(faces.people) > (enough := MAX_PHOTOS + len(model.people)):  # so as not to read all
        faces = faces.take(rng.permutation(len(faces.people))[faces.labels] < enough).compact()
    overlap = Overlap(model, faces)
    eligible = np.flatnonzero(~faces.find_copies(overlap.digests, ONCE) & (overlap.classes() < 0))
    check_people(len(np.unique(faces.labels[eligible])))
    eligible = eligible[faces.take(eligible).shuffled_places(rng) < MAX_PHOTOS_EACH]
    scan, used = scan_faces(model, faces, rng.permutation(eligible)[:MAX_PHOTOS], aligned)
    overlap.add_pictures(used, scan.pictures)
    known = overlap.classes() >= 0
    kept = ~faces.take(used).find_copies(scan.pictures, ONCE) & ~known[used]
    if known.any():
        count = len(np.unique(faces.labels[known]))
        log.info("Leaving out %d people that the model was trained on.", count)
    templates, labels = model.templates(scan.features_of(kept)).cpu(), faces.labels[used[kept]]
    return templates, labels, scan.qualities[kept], overlap.of_people(used[kept])


def calibrate(
    model: Embedder,
    data: StrPath | Faces | Gallery,
    far: float = DEFAULT_RATE,
    *,
    aligned: bool | None = None,
) -> CalibrationResult:
    """Sets `model.calibration`, the threshold for a false-accept rate. It does not save the model.

    The fewer the people, the higher the threshold, so that the rate holds for other people too.

    Args:
        model: what `mlff.load` gives.
        data: a folder of people, a list, or a gallery, with at least ten people that the model was
            not trained on. Those that it was trained on are left out.
        far: the share of strangers' pairs that may match.
        aligned: whether the images are five-point crops; by default, each is looked at.

    Returns:
        The threshold, and what it was measured on.
    """
    check_model(model)
    check_rate(far)
    if not isinstance(data, (Faces, Gallery)) and is_gallery(Path(data)):
        data = Gallery(data)
    templates, labels, qualities, seen = (
        _enrolled(model, data) if isinstance(data, Gallery) else _photographed(model, data, aligned)
    )
    scores, quality = similarities(templates), typical_quality(model, qualities)
    model.calibration = fitted = Calibration.fit(scores, labels, float(far), quality)
    if seen == UNKNOWN:
        log.warning(
            "Overlap unknown: assuming that the model has seen none of the people who were used."
        )
    if not fitted.is_measured():
        log.warning(
            "%d people are too few to show a rate of %g, so the threshold is a conservative one "
            "from a fitted tail. More people would lower it.",
            *(fitted.people, far),
        )
    genuine = scores[np.triu(labels[:, None] == labels, 1)]
    return CalibrationResult(
        threshold=fitted.threshold(),
        far=fitted.far,
        true_accept_rate=float(np.mean(genuine > fitted.threshold())) if len(genuine) else None,
        people=fitted.people,
        pairs=fitted.pairs,
        measured=fitted.is_measured(),
        overlap=seen,
    )
