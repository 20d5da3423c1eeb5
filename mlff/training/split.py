"""Which photos a run trains on, and which it holds out. A resumed run finds them by content."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from ..data.content import UNREADABLE, Digests, digest, first_alike, joined
from ..data.faces import Faces, Files, Indices
from ..data.images import FORMATS
from ..errors import MlffError
from ..models.storage import open_tensors, save_tensors
from ..models.training_photos import name_digests
from .settings import Settings

KIND, ARRAYS = "split", ("digests", "labels", "held", "left_out")
OTHER_PHOTOS = "this run was started on other photos than these"


@dataclass(frozen=True)
class SplitRecord:
    """What a run stores of its split."""

    digests: Digests
    labels: Indices
    held: NDArray[np.bool_]
    left_out: Digests  # photos that version 1 could not read, in a run that it began
    from_version1: bool  # such a run takes each spelling for a person, and aligns nothing

    def save(self, path: Path) -> None:
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in ARRAYS}
        save_tensors(path, KIND, {"from_version1": self.from_version1}, tensors)

    @classmethod
    def load(cls, path: Path) -> Self:
        with open_tensors(path, KIND) as stored:
            digests, labels, held, left_out = (
                stored.tensors[name].numpy().copy() for name in ARRAYS
            )
            return cls(digests, labels, held, left_out, stored.info["from_version1"])

    def checksum(self) -> str:
        return str(digest(self.digests.tobytes() + self.labels.tobytes() + self.held.tobytes()))


@dataclass(frozen=True)
class Split:
    """Its photo i is photo `order[i]` of the data, and has the record's i-th digest and label."""

    faces: Faces
    order: Indices
    record: SplitRecord

    @property
    def training(self) -> Faces:
        return self.faces.take(~self.record.held)

    def tested(self, pictures: Digests | None, earlier: Digests | None = None) -> Faces:
        """Each held-out photo once, and no copy of a training photo, which a version 1 run can
        have there. `pictures` are the digests of the data's pictures, if those are known, and
        `earlier` those of the photos that the first weights were trained on."""
        own = None if pictures is None else pictures[self.order]
        first, held = first_alike(joined(self.record.digests, own)), self.record.held
        for digests in self.record.digests, own:
            if earlier is not None and digests is not None:
                held = held & ~np.isin(digests, earlier[earlier != UNREADABLE])
        return self.faces.take(
            held & (first == np.arange(len(first))) & ~np.isin(first, first[~held])
        )


def check_enough(faces: Faces) -> None:
    if len(faces.people) < 2:
        raise MlffError(
            f"training needs photos of at least two people, and found {len(faces.people)}"
        )


def new_split(
    faces: Faces, digests: Digests, pictures: Digests | None, settings: Settings
) -> Split:
    """Copies are found by their files, and by their `pictures` if those are known."""
    check_enough(faces)
    content = joined(digests, pictures)
    faces.find_copies(content, "each stays on the same side of the split as its original")
    held = faces.held_out(settings.holdout, settings.seed, content)
    return Split(
        faces, np.arange(len(faces)), SplitRecord(digests, faces.labels, held, digests[:0], False)
    )


def recorded_people(faces: Faces, digests: Digests, record: SplitRecord) -> Faces:
    """Those of whose photos most are the run's."""
    own = np.isin(digests, record.digests) & (digests != UNREADABLE)
    kept = 2 * np.bincount(faces.labels, own) > np.bincount(faces.labels, digests != UNREADABLE)
    return faces.take(kept[faces.labels]).compact()


def recorded_split(faces: Faces, digests: Digests, record: SplitRecord, run: Path) -> Split:
    """The photos and people may have been renamed or moved since."""
    used = np.flatnonzero(~np.isin(digests, record.left_out))
    faces, digests = faces.take(used).compact(), digests[used]
    if not np.array_equal(np.sort(digests), np.sort(record.digests)):
        missing, new = (
            len(np.setdiff1d(a, b))
            for a, b in ((record.digests, digests), (digests, record.digests))
        )
        raise MlffError(
            f"{run}: {OTHER_PHOTOS}: {missing} of its {len(record.digests)} are missing, and "
            f"{new} of these {len(digests)} are new"
        )
    order = np.empty(len(digests), np.int64)
    order[np.argsort(record.digests, kind="stable")] = np.argsort(digests, kind="stable")
    labels, now = faces.labels[order], np.zeros(record.labels.max() + 1, np.int64)
    now[record.labels] = labels
    if len(now) != len(faces.people) or (now[record.labels] != labels).any():
        raise MlffError(f"{run}: {OTHER_PHOTOS}: some are now filed under other people")
    people = [faces.people[label] for label in now]
    return Split(
        replace(faces.take(order), labels=record.labels, people=people), used[order], record
    )


def version1_split(
    faces: Faces, digests: Digests, settings: Settings, data: str, run: Path
) -> Split:
    """Version 1 stored only `data`, a hash of the training photos' names, so its split is drawn
    again as it drew it."""
    order = np.arange(len(faces))
    for _ in range(2):
        used = faces.take(order).compact()
        held = used.held_out(settings.holdout, settings.seed, None)
        if hashlib.sha256(name_digests(used.take(~held)).tobytes()).hexdigest() == data:
            left_out = np.delete(digests, order)
            return Split(
                used, order, SplitRecord(digests[order], used.labels, held, left_out, True)
            )
        if not isinstance(faces.store, Files):
            break
        order = np.array(
            [i for i in order.tolist() if _version1_could_turn(faces.name(i))], np.int64
        )
    raise MlffError(
        f"{run}: {OTHER_PHOTOS}, or on these under other names, which a version 1 run cannot tell"
    )


def _version1_could_turn(path: str) -> bool:
    """It left out the photos whose EXIF block Pillow cannot write again."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                ImageOps.exif_transpose(image)
    except Exception:  # a damaged block raises many kinds
        return False
    return True
