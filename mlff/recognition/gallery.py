"""Enrolled people's templates, in one SQLite file."""

import logging
import os
import sqlite3
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mlff_kernels as mk

from ..data.images import has_image_suffix
from ..data.names import Roster, name_key, tidy_name
from ..errors import ImageError, MlffError, NoFaceError
from ..faces.detection import Wanted
from ..files import StrPath
from ..models.embedder import (
    Embedder,
    Face,
    Failures,
    Templates,
    as_images,
    by_image,
    check_model,
    image_name,
)
from .database import Database, checksum, transaction, vacuum
from .enrolment import choose_faces
from .naming import Identity, Namer, check_options
from .search import Index

log = logging.getLogger(__name__)

# Two templates of one photo are nearer than this if they were computed in different batches, and
# than that if in different precisions.
ROUNDING, COARSE_ROUNDING = 1e-3, 0.03
_LOADING = threading.Lock()  # not a gallery's own, which would keep it from being copied


def check_person(name: str) -> None:
    """Refuses a path where a name belongs: the name was left out."""
    if (
        not isinstance(name, str)
        or has_image_suffix(name)
        or ("/" in name and os.path.lexists(name))
    ):
        raise MlffError(f"person: got the path {str(name)!r}, expected a name before the photos")


class Gallery:
    """Enrolled people's templates, in one SQLite file.

    Args:
        path: the file, which is made at the first enrolment. It serves only the model that made it.
        model: what `mlff.load` gives. Listing and removing people need none.

    Example:
        gallery = Gallery("people.db", model)
        gallery.enroll("Ada", ["ada1.jpg", "ada2.jpg"])
        gallery.identify("new.jpg")[0].person
    """

    def __init__(self, path: StrPath, model: Embedder | None = None) -> None:
        if model is not None:
            check_model(model)
        self.path, self._model = Path(path), model
        self._fingerprint = model.fingerprint() if model else None
        self._index: Index | None = None
        self._loaded = "", 0  # the file's revision, and the last id that is in the index
        self._namer: Namer | None = None

    @property
    def model(self) -> Embedder:
        if self._model is None:
            raise MlffError("enrolling and identifying need a model: Gallery(path, model)")
        return self._model

    def enroll(self, person: str, images: Any, *, aligned: bool | None = None) -> int:
        """Adds a person's photos.

        A photo whose face is too poor, or in which it cannot be told which face is theirs, is
        logged and left out.

        Args:
            person: their name. Case, underscores and Unicode form do not tell names apart.
            images: one image, or several.
            aligned: whether the images are five-point crops; by default, each is looked at.

        Returns:
            How many photos were new.

        Raises:
            ImageError: a photo cannot be read or has no face, or all were left out. None is added.
        """
        check_person(person)
        images = list(as_images(images))
        added, left_out = self.enroll_each(
            [person] * len(images), images, aligned=aligned, strict=True
        )
        if images and len(left_out) == len(images):
            raise left_out[0]
        for error in left_out.values():
            log.warning("%s", error)
        return added

    def enroll_each(
        self,
        people: Sequence[str],
        images: Sequence[Any],
        *,
        aligned: bool | None = None,
        strict: bool = False,
    ) -> tuple[int, Failures]:
        """Adds each image as its person, in one transaction. Returns how many were new, and by
        position why others were left out. With `strict`, one with no face to choose from raises."""
        found, failures = self.model.faces_of_each(images, aligned=aligned)
        if strict and failures:
            raise next(iter(failures.values()))
        photos_of, chosen = defaultdict(list), []
        for position, faces in by_image(found).items():
            photos_of[name_key(tidy_name(people[position]))].append(faces)
        enrolled = self._enrolled(list(photos_of))
        for person, photos in photos_of.items():
            outcomes, odd = choose_faces(photos, enrolled[person], self.model.calibration)
            for face in odd:
                name = image_name(images[face.image], face.image)
                log.warning(
                    "%s: enrolled, but it is like no other photo of %s.", name, people[face.image]
                )
            for (first, *_), x in zip(photos, outcomes, strict=True):
                if isinstance(x, ImageError):
                    failures[first.image] = type(x)(
                        f"{image_name(images[first.image], first.image)}: {x}"
                    )
                else:
                    chosen.append(x)
        chosen.sort(key=lambda face: face.image)
        names, templates = [people[x.image] for x in chosen], np.array([x.template for x in chosen])
        return self._add(names, templates, chosen) if chosen else 0, dict(sorted(failures.items()))

    def _enrolled(self, keys: list[str]) -> dict[str, Templates]:
        """The templates of the people with these `name_key`s."""
        if not self.path.is_file() or not self.path.stat().st_size:
            return dict.fromkeys(keys, np.empty((0, self.model.template_size), np.float32))
        with transaction(self.path, self._fingerprint, write=True, create=True) as database:
            return {key: self._stored(database, database.find(key) or "") for key in keys}

    def _stored(
        self, database: Database, person: str, only_of_unknown_photos: bool = False
    ) -> Templates:
        query = "SELECT vector FROM templates WHERE person = ?"
        query += " AND +photo IS NULL" * only_of_unknown_photos
        stored = [self._vector(person, x) for (x,) in database.connection.execute(query, [person])]
        return np.array(stored, np.float32).reshape(-1, self.model.template_size)

    def add(self, people: Sequence[str], templates: Templates) -> int:
        """Adds templates that this model made earlier, in one transaction.

        Args:
            people: N names, one for each template.
            templates: [N, D], as `model.embed` gives them.

        Returns:
            How many were new.
        """
        return self._add(people, templates, None)

    def _add(self, people: Sequence[str], templates: Templates, faces: list[Face] | None) -> int:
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
                repeats = self._repeats(database, person, templates, rows, faces is not None)
                for row in (x for x in rows if x not in repeats):
                    photo, quality = (
                        (faces[row].picture, faces[row].quality) if faces else (None, None)
                    )
                    if person not in (owners := _owners(database, photo)):
                        added += database.insert(person, photo, templates[row].tobytes(), quality)
                        shared.update((person, other) for other in owners[:1])
        for (person, other), count in shared.items():
            log.warning(
                "%d photos of %s are also enrolled as %s; remove a name that is wrong.",
                count,
                person,
                other,
            )
        if added < len(people):
            log.info("%d photos were enrolled already.", len(people) - added)
        return added

    def _repeats(
        self, database: Database, person: str, templates: Templates, rows: list[int], photos: bool
    ) -> set[int]:
        """The `rows` that the person has already, but for rounding. If they are of known `photos`,
        that matters only for stored templates that are not."""
        if not len(stored := self._stored(database, person, photos)):
            return set()
        old, new = torch.from_numpy(stored), torch.from_numpy(templates[rows])
        with torch.autocast("cpu", enabled=False):
            nearest = old[mk.top_classes(new, old)[1][:, 0]]
        same = (new - nearest).norm(dim=1) < (COARSE_ROUNDING if photos else ROUNDING)
        return set(np.array(rows)[same.numpy()].tolist())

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
        self._erase_traces(repr(name))
        return removed

    def remove_photo(self, image: Any, *, aligned: bool | None = None) -> dict[str, int]:
        """Erases what was enrolled from one photo. Returns how many templates each person lost."""
        faces, name = self.model.faces(image, aligned=aligned), image_name(image, 0)
        pictures, exact = {face.picture for face in faces}, defaultdict(list)
        near: dict[str, tuple[float, int]] = {}  # for one enrolled without its digest
        with transaction(self.path, self._fingerprint, write=True) as database:
            templates = np.array([face.template for face in faces])
            for number, person, vector, _, photo, _ in database.rows(0) if faces else ():
                gap = np.linalg.norm(templates - self._vector(person, vector), axis=1).min()
                if photo in pictures:
                    exact[person].append(number)
                elif gap < near.get(person, (COARSE_ROUNDING,))[0]:
                    near[person] = float(gap), number
            found = exact or {person: [number] for person, (_, number) in near.items()}
            if not found:
                raise MlffError(
                    f"{self.path}: no face of {name} is enrolled; if the photo has changed since, "
                    "remove the person and enrol their other photos again"
                )
            for person, numbers in found.items():
                database.delete_templates(person, numbers)
        self._erase_traces(name)
        return {person: len(numbers) for person, numbers in found.items()}

    def _erase_traces(self, what: str) -> None:
        self._index = self._namer = None
        try:
            vacuum(self.path)
        except sqlite3.Error as error:
            raise MlffError(
                f"{self.path}: {what} is removed, but traces may remain: {error}"
            ) from error

    def index(self) -> Index:
        """The templates in memory, as they are now."""
        with _LOADING:
            return self._current_index()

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
            for _, person, vector, stored, photo, quality in database.rows(last):
                template = self._vector(person, vector, stored)
                index.add(
                    name_key(person) if stored is None else person, person, template, photo, quality
                )
        self._index, self._loaded = index, (revision, newest)
        return index

    def identify(
        self,
        images: Any,
        top: int = 5,
        *,
        aligned: bool | None = None,
        threshold: float | None = None,
        closed: bool = False,
    ) -> list[Identity]:
        """Finds who each image's subject is.

        Args:
            images: one image, or several.
            top: how many candidates to list.
            aligned: whether the images are five-point crops; by default, each is looked at.
            threshold: a similarity to use as it is. By default it rises with the gallery's size
                and for poor faces, so that a stranger's chance of being named stays at the rate.
            closed: everyone is known to be enrolled, so the nearest person is named.

        Returns:
            An `Identity` for each image, whose `person` is None for a stranger.

        Raises:
            ImageError: an image cannot be read, or has no face that can be judged.
        """
        found, failures = self.identify_each(
            images, top, aligned=aligned, threshold=threshold, closed=closed
        )
        if failures:
            raise next(iter(failures.values()))
        return found

    def identify_each(
        self,
        images: Any,
        top: int = 5,
        *,
        aligned: bool | None = None,
        threshold: float | None = None,
        closed: bool = False,
        everyone: bool = False,
    ) -> tuple[list[Identity], Failures]:
        """The identities in the images that can be used, and the others' errors by position: of
        each subject or, with `everyone`, of each face."""
        check_options(top, threshold, closed)
        with transaction(self.path, self._fingerprint):  # a wrong one fails before the long work
            pass
        wanted: Wanted = "everyone" if everyone else "subject"
        faces, failures = self.model.faces_of_each(images, aligned=aligned, wanted=wanted)
        templates = np.array([x.template for x in faces]).reshape(-1, self.model.template_size)
        return self._current_namer().name(templates, faces, top, threshold, closed), failures

    def identify_faces(
        self,
        image: Any,
        top: int = 5,
        *,
        aligned: bool | None = None,
        threshold: float | None = None,
        closed: bool = False,
    ) -> list[Identity]:
        """As `identify`, for every face in one image, the subject first; none if it has none."""
        found, failures = self.identify_each(
            [image], top, aligned=aligned, threshold=threshold, closed=closed, everyone=True
        )
        if failures and not isinstance(failures[0], NoFaceError):
            raise failures[0]
        return found

    def match(
        self,
        queries: Templates,
        top: int = 5,
        *,
        threshold: float | None = None,
        closed: bool = False,
    ) -> list[Identity]:
        """As `identify`, for templates [N, D], which count as being of good quality."""
        check_options(top, threshold, closed)
        return self._current_namer().name(queries, None, top, threshold, closed)

    def _current_namer(self) -> Namer:
        index, namer = self.index(), self._namer
        if namer is None or namer.index is not index or namer.count != index.count:
            namer = self._namer = Namer(self.model, index)
        return namer


def _owners(database: Database, photo: int | None) -> list[str]:
    if photo is None:
        return []
    query = "SELECT person FROM templates WHERE photo = ?"
    return [person for (person,) in database.connection.execute(query, [photo])]
