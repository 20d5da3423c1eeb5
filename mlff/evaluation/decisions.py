"""What was decided about each pair or photo, of which the figures are the sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ..data.faces import Faces, Indices, Photo
from ..data.pairs import Pairs
from ..errors import ImageError, NoFaceError, PoorFaceError
from ..models.embedder import Failures, image_name
from ..models.model import FaceModel
from .metrics import Scores


@dataclass(frozen=True, slots=True)
class PairDecision:
    images: tuple[Any, Any]  # not yet decoded
    names: tuple[str, str]
    same: bool
    fold: int | str
    score: float | None  # None if a photo could not be used
    threshold: float | None  # None if the fold has none
    correct: bool | None  # None if the pair is in no figure
    group: str
    problem: str


@dataclass(frozen=True, slots=True)
class PhotoDecision:
    photo: Photo
    person: str
    group: str
    named: str = ""
    example: Photo | None = None  # of the person who was named, if the data has one
    score: float | None = None
    correct: bool | None = None  # None if the photo could not be used
    problem: str = ""


def is_refusal(error: ImageError) -> bool:
    """Whether it is the model that failed, and not the file."""
    return isinstance(error, (NoFaceError, PoorFaceError))


def decide_pairs(
    pairs: Pairs, failures: Failures, scores: Scores, thresholds: list[float]
) -> list[PairDecision]:
    """For all `pairs`. The `scores` are of those that have none of the `failures`, and the
    `thresholds`, if there are any, of the folds that those are in."""
    judged = ~np.isin([pairs.first, pairs.second], list(failures)).any(0)
    by_fold = dict(zip(np.unique(pairs.folds[judged]).tolist(), thresholds, strict=False))
    names = [image_name(image, at) for at, image in enumerate(pairs.images)]
    remaining, decisions = iter(scores), []
    columns = (x.tolist() for x in (pairs.first, pairs.second, pairs.same, pairs.folds))
    for index, (a, b, same, fold) in enumerate(zip(*columns, strict=True)):
        errors = [failures[at] for at in dict.fromkeys((a, b)) if at in failures]
        score, threshold = None if errors else next(remaining), by_fold.get(fold)
        correct = None
        if score is not None and threshold is not None:
            correct = bool(score > threshold) == same
        elif thresholds and all(map(is_refusal, errors)):
            correct = False
        decisions.append(
            PairDecision(
                images=(pairs.images[a], pairs.images[b]),
                names=(names[a], names[b]),
                same=same,
                fold=pairs.fold_names[fold] if pairs.fold_names else fold + 1,
                score=None if score is None else float(score),
                threshold=threshold,
                correct=correct,
                group=pairs.groups[index] if pairs.groups else "",
                problem="; ".join(map(str, errors)),
            )
        )
    return decisions


def decide_photos(
    model: FaceModel,
    features: Tensor,
    faces: Faces,
    classes: Indices,
    tested: Indices,
    failures: Failures,
) -> list[PhotoDecision]:
    """For the `tested` photos, which have these `features`, and for the `failures` of the model's
    people. `classes` has the model's class for each of the `faces`, or -1."""
    weight = model.class_weight.to(features.device)
    scores, named = (x[:, 0].tolist() for x in model.network.top_classes(features, 1, weight))
    photos, groups = list(faces.photos()), faces.groups() or [""] * len(faces)
    examples = {int(classes[at]): x for at, x in enumerate(photos) if at not in failures}
    decisions = {
        at: PhotoDecision(photos[at], model.people[classes[at]], groups[at], problem=str(error))
        for at, error in failures.items()
        if classes[at] >= 0
    }
    for at, score, best in zip(tested.tolist(), scores, named, strict=True):
        decisions[at] = PhotoDecision(
            photo=photos[at],
            person=model.people[classes[at]],
            group=groups[at],
            named=model.people[best],
            example=examples.get(best),
            score=score,
            correct=bool(best == classes[at]),
        )
    return [decisions[at] for at in sorted(decisions)]
