"""Which face in each of a person's photos is theirs."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ..errors import AmbiguousFaceError, ImageError, PoorFaceError
from ..models.calibration import Calibration, comparisons
from ..models.embedder import Face, Templates


def choose_faces(
    photos: Sequence[list[Face]], enrolled: Templates, calibration: Calibration | None
) -> tuple[list[Face | ImageError], list[Face]]:
    """For each photo, given its faces: the person's face, or why none is taken. Then those of the
    faces taken that are like none of the person's others. They have `enrolled` already."""
    clear = [x[0] for x in photos if not x[0].refusal and not any(face.rival for face in x)]
    known, rows = (
        np.array([*(x.template for x in clear), *enrolled]),
        {x: i for i, x in enumerate(clear)},
    )

    @cache
    def typical() -> float | None:
        return _typical_similarity(known)

    def matches(face: Face, comparisons: float) -> bool:
        if face.refusal or len(known) == (face in rows):
            return False
        scores = known @ face.template
        scores[rows.get(face, [])] = -1
        threshold = calibration.threshold(comparisons, face.quality) if calibration else typical()
        return threshold is not None and scores.max() > threshold

    def choose(faces: list[Face]) -> Face | ImageError:
        subject, rivals = faces[0], sum(face.rival for face in faces)
        found = [x for x in faces if len(faces) > 1 and matches(x, comparisons([len(known)]))]
        # A smaller face is taken only where the subject is plainly someone else.
        if not rivals and (len(found) != 1 or matches(subject, 1)):
            return PoorFaceError(subject.refusal) if subject.refusal else subject
        if len(found) == 1:
            return found[0]
        if not len(known):
            cause = "there is no photo of the person alone to tell by"
        else:
            cause = f"{len(found) or 'none'} of them match the person's other photos"
        return AmbiguousFaceError(
            f"it has {rivals + 1} faces of similar size, and {cause}; crop it to the right one"
        )

    chosen = list(map(choose, photos))
    checked = (x for x in chosen if isinstance(x, Face) and calibration and len(known) > 2)
    return chosen, [face for face in checked if not matches(face, 1)]


def _typical_similarity(templates: Templates) -> float | None:
    """Of one of a person's photos to the nearest other. It stands in for a threshold."""
    if len(templates) < 2:
        return None
    scores = templates[:100] @ templates.T
    np.fill_diagonal(scores, -1)
    return float(np.median(scores.max(1)))
