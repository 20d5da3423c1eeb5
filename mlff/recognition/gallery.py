"""Enrolled people's templates, in one SQLite file."""

import logging
import os
import sqlite3
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mlff_kernels as mk

from ..data.images import has_image_suffix
from ..data.names import Roster, name_key, tidy_name
from ..errors import MlffError
from ..files import StrPath
from ..models.model import FaceModel, Failures, Scan, Templates
from .database import Database, checksum, transaction, vacuum
from .search import Index
from .verification import UNCALIBRATED, say_once

log = logging.getLogger(__name__)

ROUNDING = 1e-3  # two templates of one photo, computed in different batches, are nearer than this
_LOADING = threading.Lock()  # not a gallery's own, which would keep it from being copied


@dataclass(frozen=True)
class Identity:
    person: str | None  # None: unknown, or the model is not calibrated
    candidates: list[tuple[str, float]]  # the best people and their similarities
    threshold: float | None


def check_person(name: str) -> None:
    """Refuses a path where a name belongs: the name was left out."""
    if (
        not isinstance(name, str)
        or has_image_suffix(name)
        or ("/" in name and os.path.lexists(name))
    ):
        raise MlffError(f"person: got the path {str(name)!r}, expected a name before the photos")


class Gallery:
    """The file is made at the first enrolment. Listing and removing people need no `model`."""

    def __init__(self, path: StrPath, model: FaceModel | None = None) -> None:
        self.path, self._model = Path(path), model
        self._fingerprint = model.fingerprint() if model else None
        self._index: Index | None = None
        self._loaded = "", 0  # the file's revision, and the last id that is in the index

    @property
    def model(self) -> FaceModel:
        if self._model is None:
            raise MlffError("enrolling and identifying need a model: Gallery(path, model)")
        return self._model

    def enroll(self, person: str, images: Any, *, aligned: bool | None = None) -> int:
        """Adds all of the images or, if one fails, none. Returns how many were new."""
        check_person(person)
        scan = self.model.scan(images, aligned=aligned, strict=True)
        return self.add_scan([person] * len(scan.pictures), scan)

    def add_scan(self, people: Sequence[str], scan: Scan) -> int:
        """As `add`, for what `model.scan` gave. Each photo is known by its picture."""
        templates = self.model.network.templates(scan.features).cpu().numpy()
        return self._add(people, templates, scan.pictures.tolist())

    def add(self, people: Sequence[str], templates: Templates) -> int:
        """Adds this model's templates, one person each, in one transaction. Returns how many were
        new."""
        return self._add(people, templates, [None] * len(people))

    def _add(
        self, people: Sequence[str], templates: Templates, photos: Sequence[int | None]
    ) -> int:
        expected = len(people), self.model.template_size
        if templates.shape != expected or not np.isfinite(templates).all():
            raise MlffError(
                f"templates: got shape {templates.shape}, expected finite ones of {expected}"
            )
        rows_of = defaultdict(list)
        for row, person in enumerate(people):
            rows_of[tidy_name(person)].append(row)
        for name in rows_of:
            if not name_key(name) or any(unicodedata.category(x) == "Cc" for x in name):
                raise MlffError(f"person: got {name!r}, expected a name in printable characters")
        templates, added = templates.astype("<f4", copy=False), 0
        shared: Counter[tuple[str, str]] = Counter()
        with transaction(self.path, self._fingerprint, write=True, create=True) as database:
            for name, rows in rows_of.items():
                person = database.register(name)
                repeats = self._repeats(database, person, templates, rows, photos[0] is not None)
                for row in (x for x in rows if x not in repeats):
                    owners = _owners(database, photos[row])
                    if person not in owners:
                        added += database.insert(person, photos[row], templates[row].tobytes())
                        shared.update((person, other) for other in owners[:1])
        for (person, other), count in shared.items():
            log.warning("%d photos of %s are also enrolled as %s.", count, person, other)
        if added < len(people):
            log.info("%d photos were enrolled already.", len(people) - added)
        return added

    def _repeats(
        self, database: Database, person: str, templates: Templates, rows: list[int], photos: bool
    ) -> set[int]:
        """The `rows` that the person has already, but for rounding. If they are of known `photos`,
        that matters only for stored templates that are not."""
        query = f"SELECT vector FROM templates WHERE person = ?{' AND +photo IS NULL' * photos}"
        stored = [self._vector(person, x) for (x,) in database.connection.execute(query, [person])]
        if not stored:
            return set()
        old, new = torch.from_numpy(np.stack(stored)), torch.from_numpy(templates[rows])
        with torch.autocast("cpu", enabled=False):
            nearest = old[mk.top_classes(new, old)[1][:, 0]]
        return set(np.array(rows)[((new - nearest).norm(dim=1) < ROUNDING).numpy()].tolist())

    def _vector(self, person: str, vector: bytes, stored: int | None = None) -> Templates:
        whole = isinstance(vector, bytes) and len(vector) == 4 * self.model.template_size
        if (
            not whole
            or not isinstance(person, str)
            or stored not in (None, checksum(person, vector))
        ):
            raise MlffError(f"{self.path}: a template of {person!r} is damaged; remove that person")
        return np.frombuffer(vector, "<f4")

    def people(self) -> dict[str, int]:
        """Each person's number of templates."""
        query = "SELECT person, count(*) FROM templates GROUP BY person ORDER BY min(rowid)"
        with transaction(self.path, self._fingerprint) as database:
            counts = database.connection.execute(query).fetchall()
            if database.version == 1:  # it could hold a person under several spellings
                roster, merged = Roster(name for name, _ in counts), Counter[str]()
                for name, count in counts:
                    merged[roster[name]] += count
                counts = list(merged.items())
        return dict(sorted(counts))

    def remove(self, person: str) -> int:
        """Erases a person from the file. Returns how many templates they had."""
        with transaction(self.path, self._fingerprint, write=True) as database:
            if (name := database.find(person)) is None:
                raise MlffError(f"{self.path}: {person!r} is not enrolled")
            removed = database.delete(name)
        self._index = None
        try:
            vacuum(self.path)
        except sqlite3.Error as error:
            raise MlffError(
                f"{self.path}: {name!r} is removed, but traces may remain: {error}"
            ) from error
        return removed

    def _current_index(self) -> Index:
        """It reads only the templates that were added since the last search."""
        with transaction(self.path, self._fingerprint) as database:
            revision, last = database.value("SELECT revision FROM gallery"), self._loaded[1]
            index, self._index = self._index, None  # an error must not leave half of one
            newest = database.value("SELECT max(rowid) FROM templates") or 0
            if index is None or revision != self._loaded[0] or newest < last:
                index, last = Index(self.model.template_size), 0
            counting = "SELECT count(*) FROM templates"
            index.reserve(newest - last if last else database.value(counting))
            for _, person, stored, vector in database.rows(last):
                template = self._vector(person, vector, stored)
                index.add(name_key(person) if stored is None else person, person, template)
        self._index, self._loaded = index, (revision, newest)
        return index

    def identify(self, images: Any, top: int = 5, *, aligned: bool | None = None) -> list[Identity]:
        """Raises if any image fails."""
        return self.match(self.model.embed(images, aligned=aligned), top)

    def identify_each(
        self, images: Any, top: int = 5, *, aligned: bool | None = None
    ) -> tuple[list[Identity], Failures]:
        """The identities of the images that can be used, and the others' errors by position."""
        with transaction(
            self.path, self._fingerprint
        ):  # a wrong gallery fails before the long work
            pass
        templates, failures = self.model.embed_each(images, aligned=aligned)
        return self.match(templates, top), failures

    def match(self, queries: Templates, top: int = 5) -> list[Identity]:
        """The threshold rises with the number of templates, so that a stranger's chance of matching
        anyone stays at the calibrated rate."""
        if top < 1:
            raise MlffError(f"top: got {top}, expected at least 1")
        with _LOADING:
            index = self._current_index()
        if not index.count:
            return [Identity(None, [], None) for _ in queries]
        found, threshold = index.search(queries, top), self._threshold(index.count)
        return [
            Identity(
                best[0][0] if threshold is not None and best[0][1] > threshold else None,
                best,
                threshold,
            )
            for best in found
        ]

    def _threshold(self, templates: int) -> float | None:
        calibration = self.model.calibration
        if calibration is None:
            say_once(self.model, UNCALIBRATED)
        elif not calibration.is_measured(templates):
            say_once(
                self.model,
                "The threshold for %d templates is extrapolated; calibrate on more people.",
                templates,
            )
        return calibration.threshold(templates) if calibration else None


def _owners(database: Database, photo: int | None) -> list[str]:
    if photo is None:
        return []
    query = "SELECT person FROM templates WHERE photo = ?"
    return [person for (person,) in database.connection.execute(query, [photo])]
