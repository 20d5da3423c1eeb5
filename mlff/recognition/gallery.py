"""Enrolled people's templates, in one SQLite file."""

import hashlib
import os
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import mlff_kernels as mk

from ..data.tables import Roster
from ..errors import MlffError
from ..files import StrPath
from ..models.model import FaceModel, Templates

VERSION, APPLICATION_ID = 1, int.from_bytes(b"MLFF")
WAIT_SECONDS = 60
SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE gallery (model TEXT NOT NULL, revision TEXT NOT NULL)",
    "CREATE TABLE templates (person TEXT NOT NULL, digest BLOB NOT NULL, vector BLOB NOT NULL,"
    " UNIQUE (person, digest))",
)


@dataclass(frozen=True)
class Identity:
    person: str | None  # None: unknown, or the model is not calibrated
    candidates: list[tuple[str, float]]  # the best people and their similarities
    threshold: float | None


class Gallery:
    """The file is made at the first enrolment. Listing and removing people need no `model`."""

    def __init__(self, path: StrPath, model: FaceModel | None = None) -> None:
        self.path, self._model = Path(path), model
        self._fingerprint = model.fingerprint() if model else None
        self._loaded: tuple[str, list[str], Templates, int] | None = None

    @property
    def model(self) -> FaceModel:
        if self._model is None:
            raise MlffError("enrolling and identifying need a model: Gallery(path, model)")
        return self._model

    @contextmanager
    def _transaction(
        self, write: bool = False, create: bool = False
    ) -> Iterator[sqlite3.Connection]:
        if create:  # templates are biometric data, so only the owner may read the file
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                os.close(os.open(self.path, os.O_CREAT, 0o600))
        elif not self.path.is_file():
            raise MlffError(f"{self.path}: there is no such gallery")
        try:
            with closing(
                sqlite3.connect(self.path, WAIT_SECONDS, isolation_level=None)
            ) as database:
                database.execute("PRAGMA trusted_schema = OFF")
                database.execute("PRAGMA secure_delete = ON")  # overwrites what is deleted
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check(database, create)
                yield database
                if write:
                    database.execute("UPDATE gallery SET revision = hex(randomblob(16))")
                database.execute("COMMIT")  # closing without this rolls back
        except sqlite3.Error as error:
            raise MlffError(f"{self.path}: cannot use the gallery: {error}") from error

    def _check(self, database: sqlite3.Connection, create: bool) -> None:
        def value(query: str) -> Any:
            return (database.execute(query).fetchone() or [None])[0]

        if not value("SELECT count(*) FROM sqlite_master"):
            if not create:
                raise MlffError(f"{self.path}: nobody has been enrolled in this gallery")
            for statement in SCHEMA:
                database.execute(statement)
            database.execute("INSERT INTO gallery VALUES (?, '')", [self._fingerprint])
        if value("PRAGMA application_id") != APPLICATION_ID:
            raise MlffError(f"{self.path}: this is not an MLFF gallery")
        if (version := value("PRAGMA user_version")) > VERSION:
            raise MlffError(f"{self.path}: format version {version} needs a newer MLFF")
        if self._fingerprint not in (None, value("SELECT model FROM gallery")):
            raise MlffError(
                f"{self.path}: this gallery was made with another model or preprocessing, so its "
                "templates cannot be compared; enrol the photos again into a new one"
            )

    def enroll(self, person: str, images: Any, *, aligned: bool | None = None) -> int:
        """Adds all of the images or, if one fails, none. Returns how many were new."""
        templates = self.model.embed(images, aligned=aligned)
        return self.add([person] * len(templates), templates)

    def add(self, people: Sequence[str], templates: Templates) -> int:
        """Adds this model's templates, one person each, in one transaction."""
        expected = len(people), self.model.template_size
        if templates.shape != expected or not np.isfinite(templates).all():
            raise MlffError(
                f"templates: got shape {templates.shape}, expected finite ones of {expected}"
            )
        for person in people:
            if not person.strip() or any(unicodedata.category(x) in ("Cc", "Cs") for x in person):
                raise MlffError(f"person: got {person!r}, expected a name in printable characters")
        with self._transaction(write=True, create=True) as database:
            roster = Roster(self._counts(database))
            vectors = (x.astype("<f4").tobytes() for x in templates)
            rows = (
                (
                    roster.find(person) or person,
                    hashlib.blake2b(vector, digest_size=16).digest(),
                    vector,
                )
                for person, vector in zip(people, vectors, strict=True)
            )
            return database.executemany(
                "INSERT OR IGNORE INTO templates VALUES (?, ?, ?)", rows
            ).rowcount

    @staticmethod
    def _counts(database: sqlite3.Connection) -> dict[str, int]:
        return dict(database.execute("SELECT person, count(*) FROM templates GROUP BY person"))

    def people(self) -> dict[str, int]:
        """Each person's number of templates."""
        with self._transaction() as database:
            return self._counts(database)

    def remove(self, person: str) -> int:
        """Erases a person from the file. Returns how many templates they had."""
        with self._transaction(write=True) as database:
            if (name := Roster(self._counts(database)).find(person)) is None:
                raise MlffError(f"{self.path}: {person!r} is not enrolled")
            removed = database.execute("DELETE FROM templates WHERE person = ?", [name]).rowcount
        self._loaded = None
        # Rows that SQLite moved earlier can have left copies in the unused parts of pages.
        try:
            with closing(sqlite3.connect(self.path, WAIT_SECONDS)) as database:
                database.execute("VACUUM")
        except sqlite3.Error as error:
            raise MlffError(
                f"{self.path}: {name!r} is removed, but traces may remain: {error}"
            ) from error
        return removed

    def _contents(self) -> tuple[list[str], Templates, int]:
        """Each template's person, the templates, and the most that one person has."""
        with self._transaction() as database:
            (revision,) = database.execute("SELECT revision FROM gallery").fetchone()
            if not self._loaded or self._loaded[0] != revision:
                (count,) = database.execute("SELECT count(*) FROM templates").fetchone()
                people = []
                templates = np.empty((count, self.model.template_size), np.float32)
                for row, (person, vector) in zip(
                    templates, database.execute("SELECT person, vector FROM templates"), strict=True
                ):
                    if not isinstance(vector, bytes) or len(vector) != row.nbytes:
                        raise MlffError(f"{self.path}: a template of {person!r} is damaged")
                    row[:] = np.frombuffer(vector, "<f4")
                    people.append(person)
                self._loaded = revision, people, templates, max(Counter(people).values(), default=0)
        return self._loaded[1:]

    def identify(self, images: Any, top: int = 5, *, aligned: bool | None = None) -> list[Identity]:
        return self.match(self.model.embed(images, aligned=aligned), top)

    def match(self, queries: Templates, top: int = 5) -> list[Identity]:
        """The threshold rises with the number of templates, so that a stranger's chance of matching
        anyone stays at the calibrated rate."""
        if top < 1:
            raise MlffError(f"top: got {top}, expected at least 1")
        people, templates, most_each = self._contents()
        if not people:
            return [Identity(None, [], None) for _ in queries]
        calibration = self.model.calibration
        threshold = calibration.threshold(len(people)) if calibration else None
        identities = []
        count = min(len(people), (top - 1) * most_each + 1)
        with torch.autocast("cpu", enabled=False):
            probes = torch.tensor(np.ascontiguousarray(queries, np.float32))
            scores, places = mk.top_classes(probes, torch.from_numpy(templates), count)
        for row_scores, row_places in zip(scores.tolist(), places.tolist(), strict=True):
            best: dict[str, float] = {}
            for score, place in zip(row_scores, row_places, strict=True):
                best.setdefault(people[place], score)
            known = threshold is not None and row_scores[0] > threshold
            identities.append(
                Identity(
                    people[row_places[0]] if known else None, list(best.items())[:top], threshold
                )
            )
        return identities
