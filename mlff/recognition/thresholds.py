"""Which threshold a comparison gets, and what is said about it."""

import logging
from numbers import Real
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..data.names import name_key
from ..errors import MlffError
from ..models.calibration import DEFAULT_RATE, MIN_PEOPLE, Calibration
from ..models.embedder import Embedder
from .search import Index

log = logging.getLogger(__name__)

MAX_PHOTOS_EACH = 10  # more of one person would add pairs, but little evidence
MAX_ENROLLED = 2000  # templates that a gallery calibrates itself on, unasked
MAX_CHECKED, BROKEN = 300, 8  # templates that check a threshold; so many times its rate break it
UNCALIBRATED = (
    "The model has no threshold yet, so it declares no match: run `mlff calibrate MODEL DATA`, or "
    "give --threshold."
)
_said: WeakKeyDictionary[Embedder, set[str]] = WeakKeyDictionary()


def say_once(model: Embedder, message: str, *values: object) -> None:
    """A program that compares photos in a loop gets each warning once for a model."""
    if message not in (said := _said.setdefault(model, set())):
        said.add(message)
        log.warning(message, *values)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not (isinstance(threshold, Real) and -1 <= threshold <= 1):
        raise MlffError(f"threshold: got {threshold!r}, expected a similarity from -1 to 1")


def typical_quality(model: Embedder, qualities: np.ndarray) -> float:
    """Those that are not known are NaN."""
    known = qualities[~np.isnan(qualities)]
    return float(np.median(known)) if len(known) else float(model.aligned)


def enrolled_strangers(model: Embedder, index: Index, limit: int) -> np.ndarray:
    """The rows of up to `limit` templates of people that the model is not known to have seen."""
    owners, trained = index.owners, set(map(name_key, model.everyone_trained_on))
    seen = np.array([bool(trained) and name_key(person) in trained for person in index.people])
    seen[owners[np.isin(index.photos, model.photos)]] = True
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~seen[owners]))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    places = np.arange(len(rows)) - np.searchsorted(owners[rows], owners[rows])
    few = np.argsort(places, kind="stable")[:limit]  # everyone's first, then everyone's second …
    return rows[few[places[few] < MAX_PHOTOS_EACH]]


def similarities(templates: torch.Tensor) -> np.ndarray:
    with torch.autocast("cpu", enabled=False):
        return (templates @ templates.T).numpy()


def breaks_the_rate(model: Embedder, index: Index, calibration: Calibration) -> bool:
    """Whether enrolled strangers match each other at many times the promised rate. The two people
    who match most are left out, since they may be one person, or have each other's photos."""
    rows = enrolled_strangers(model, index, MAX_CHECKED)
    people, owners = np.unique(index.owners[rows], return_inverse=True)
    if len(people) < MIN_PEOPLE:
        return False
    strangers = owners[:, None] != owners
    accepted = strangers & (
        similarities(torch.from_numpy(index.templates[rows])) > calibration.threshold()
    )
    kept = ~np.isin(owners, np.argsort(np.bincount(owners, accepted.sum(1)))[-2:])
    count, pairs = (x[kept][:, kept].sum() / 2 for x in (accepted, strangers))
    return bool(count >= max(3, BROKEN * calibration.far * pairs))


def calibration_among(
    model: Embedder, index: Index, far: float = DEFAULT_RATE
) -> Calibration | None:
    """Enrolled people are strangers to each other. None if there are too few."""
    rows = enrolled_strangers(model, index, MAX_ENROLLED)
    if len(np.unique(index.owners[rows])) < MIN_PEOPLE:
        return None
    scores = similarities(torch.from_numpy(index.templates[rows]))
    quality = typical_quality(model, index.qualities[rows])
    return Calibration.fit(scores, index.owners[rows], far, quality)
