"""Pairs of photos for verification, and drawing them from labelled photos."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError
from .faces import Faces, Indices

FOLDS = 10
MIXED = "(mixed)"


@dataclass(frozen=True)
class Pairs:
    """Pair i is images[first[i]] and images[second[i]]."""

    images: list[Any]
    first: Indices
    second: Indices
    same: NDArray[np.bool_]
    folds: Indices
    people: list[str] | None  # each image's; None where the file names nobody
    groups: list[str] | None = None  # each pair's, which is empty for a pair that has none
    fold_names: list[str] | None = None  # what the file calls each fold, if it has such a column

    def without(self, images: Iterable[int]) -> "Pairs":
        """The pairs that have none of these images, with the other images numbered anew."""
        usable = ~np.isin(np.arange(len(self.images)), list(images))
        kept, place = usable[self.first] & usable[self.second], np.cumsum(usable) - 1
        first, second = place[self.first[kept]], place[self.second[kept]]
        rest = list(compress(self.images, usable))
        return Pairs(rest, first, second, self.same[kept], self.folds[kept], None)


def group_of_pair(first: str, second: str) -> str:
    """From its photos' groups. A pair across two says little about either, so it is kept apart."""
    if not (first and second):
        return ""
    return first if first == second else MIXED


def dealt_folds(same: NDArray[np.bool_]) -> Indices:
    """Folds for pairs that come without any: each kind of pair is dealt out in turn."""
    return (np.where(same, np.cumsum(same), np.cumsum(~same)) - 1) % FOLDS


def draw_pairs(faces: Faces, limit: int = 10_000, seed: int = 0) -> Pairs:
    """Equally many pairs of one person and of two; the images are indices into `faces`."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(faces)), faces.labels))
    labels = faces.labels[order]
    # Up to three partners a photo, so that people with many photos do not swamp the rest.
    near = np.concatenate(
        [np.flatnonzero(labels[gap:] == labels[:-gap])[:, None] + [0, gap] for gap in (1, 2, 3)]
    )
    if not len(near) or labels[0] == labels[-1]:
        raise MlffError("pairs need at least two people, and one of them with two photos")
    matching = rng.permutation(near)[:limit]
    start, end = (
        np.searchsorted(labels, labels[matching[:, 0]], side) for side in ("left", "right")
    )
    stranger = (end + rng.integers(len(faces) - (end - start))) % len(faces)
    first = order[np.tile(matching[:, 0], 2)]
    second = order[np.concatenate([matching[:, 1], stranger])]
    same = faces.labels[first] == faces.labels[second]
    people = [faces.people[label] for label in faces.labels]
    own = faces.groups()
    groups = own and [group_of_pair(own[a], own[b]) for a, b in zip(first, second, strict=True)]
    return Pairs(list(range(len(faces))), first, second, same, dealt_folds(same), people, groups)
