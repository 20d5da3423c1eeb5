"""Which face in each of a person's photos is theirs."""

from collections.abc import Callable, Sequence

import numpy as np

from ..errors import AmbiguousFaceError, ImageError, PoorFaceError
from ..models.calibration import Calibration, comparisons
from ..models.embedder import Face, Templates


def choose_faces(
    photos: Sequence[list[Face]], enrolled: Callable[[], Templates], calibration: Calibration | None
) -> list[Face | ImageError]:
    """For each photo, given its subject and that one's rivals: the person's face, or why none is
    taken. `enrolled` gives the templates that the person has already."""
    known = [faces[0].template for faces in photos if len(faces) == 1 and not faces[0].refusal]
    if any(len(faces) > 1 for faces in photos):
        known += list(enrolled())
    others = np.array(known)
    typical = None if calibration or len(known) == len(photos) else _typical_similarity(others)

    def matches(face: Face) -> bool:
        if face.refusal or not known:
            return False
        least = (
            calibration.threshold(comparisons([len(known)]), face.quality)
            if calibration
            else typical
        )
        return least is not None and (others @ face.template).max() > least

    def choose(faces: list[Face]) -> Face | ImageError:
        if len(faces) == 1:
            return PoorFaceError(faces[0].refusal) if faces[0].refusal else faces[0]
        if len(found := list(filter(matches, faces))) == 1:
            return found[0]
        if not known:
            cause = "there is no other photo of the person to tell by"
        else:
            cause = f"{len(found) or 'none'} of them match the person's other photos"
        return AmbiguousFaceError(
            f"it has {len(faces)} faces of similar size, and {cause}; crop it to the right one"
        )

    return list(map(choose, photos))


def _typical_similarity(templates: Templates) -> float | None:
    """Of one of a person's photos to the nearest other. It stands in for a threshold."""
    if len(templates) < 2:
        return None
    scores = templates[:100] @ templates.T
    np.fill_diagonal(scores, -1)
    return float(np.median(scores.max(1)))
