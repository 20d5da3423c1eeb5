"""Comparing two photos, and setting the threshold that decides."""

import logging
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from ..data.faces import Faces
from ..data.sources import as_faces
from ..files import StrPath
from ..models.calibration import Calibration, check_people, check_rate
from ..models.model import FaceModel
from ..models.overlap import UNKNOWN, Overlap
from ..models.scanning import scan_faces
from ..results import Result

log = logging.getLogger(__name__)

MAX_PHOTOS = 6000  # 18 million pairs
MAX_PHOTOS_EACH = 10  # more of one person would add pairs, but little evidence
ONCE = "each counts once"
UNCALIBRATED = (
    "The model has no threshold yet, so it declares no match: run `mlff calibrate MODEL DATA`."
)
_said: WeakKeyDictionary[FaceModel, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Comparison:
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


def say_once(model: FaceModel, message: str, *values: object) -> None:
    """A program that compares photos in a loop gets each warning once for a model."""
    if message not in (said := _said.setdefault(model, set())):
        said.add(message)
        log.warning(message, *values)


def verify(
    model: FaceModel, first: object, second: object, *, aligned: bool | None = None
) -> Comparison:
    """A model that is not calibrated declares no match."""
    a, b = model.embed([first, second], aligned=aligned)
    similarity = float(a @ b)
    if model.calibration is None:
        say_once(model, UNCALIBRATED)
    threshold = model.calibration.threshold() if model.calibration else None
    return Comparison(similarity, threshold, threshold is not None and similarity > threshold)


def calibrate(
    model: FaceModel, data: StrPath | Faces, far: float = 1e-3, *, aligned: bool | None = None
) -> CalibrationResult:
    """Sets `model.calibration` for a false-accept rate, from the people it was not trained on.
    The fewer they are, the higher the threshold, so that the rate holds for other people too."""
    check_rate(far)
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

    templates, labels = (
        model.network.templates(scan.features_of(kept)).cpu(),
        faces.labels[used[kept]],
    )
    scores = (templates @ templates.T).numpy()
    model.calibration = fitted = Calibration.fit(scores, labels, float(far))
    if (seen := overlap.of_people(used[kept])) == UNKNOWN:
        log.warning("Overlap unknown: assuming that the model has seen none of these people.")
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
