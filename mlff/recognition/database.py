"""A gallery's SQLite file: its schema, transactions and migration."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..data.content import digest
from ..data.names import name_key
from ..errors import MlffError

VERSION, APPLICATION_ID = 3, int.from_bytes(b"MLFF")
WAIT_SECONDS = 60
# A new row has a higher id than any before it, and `revision` changes when rows are removed.
# So a reader that has loaded some rows needs only the later ones.
TABLES = (
    "CREATE TABLE people (key TEXT PRIMARY KEY, name TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE templates (id INTEGER PRIMARY KEY, person TEXT NOT NULL, photo INTEGER,"
    " checksum INTEGER NOT NULL, vector BLOB NOT NULL, quality REAL,"
    " UNIQUE (person, checksum))",
    "CREATE INDEX by_photo ON templates (photo) WHERE photo IS NOT NULL",
    f"PRAGMA user_version = {VERSION}",
)


def checksum(person: str, vector: bytes) -> int:
    return digest(person.encode() + vector)


class Database:
    """One open transaction. An older file is read as it is, and migrated when it is written."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def value(self, query: str, *parameters: object) -> Any:
        return (self.connection.execute(query, parameters).fetchone() or [None])[0]

    @property
    def version(self) -> int:
        return self.value("PRAGMA user_version")

    def find(self, name: str) -> str | None:
        """The spelling that a person was enrolled with."""
        return self.value("SELECT name FROM people WHERE key = ?", name_key(name))

    def register(self, name: str) -> str:
        """As `find`, but it adds a person who is new."""
        row = name_key(name), name
        added = self.connection.execute("INSERT OR IGNORE INTO people VALUES (?, ?)", row).rowcount
        return name if added else str(self.find(name))

    def insert(self, person: str, photo: int | None, vector: bytes, quality: float | None) -> int:
        """Returns 0 if the person has this very template already, else 1."""
        row = person, photo, checksum(person, vector), vector, quality
        query = "INSERT OR IGNORE INTO templates VALUES (NULL, ?, ?, ?, ?, ?)"
        return self.connection.execute(query, row).rowcount

    def delete(self, person: str) -> int:
        self.connection.execute("DELETE FROM people WHERE key = ?", [name_key(person)])
        self._revise()
        return self.connection.execute("DELETE FROM templates WHERE person = ?", [person]).rowcount

    def delete_templates(self, person: str, ids: list[int]) -> None:
        """The person goes with their last one."""
        self.connection.executemany("DELETE FROM templates WHERE id = ?", ([x] for x in ids))
        self._revise()
        if not self.value("SELECT 1 FROM templates WHERE person = ?", person):
            self.delete(person)

    def rows(
        self, after: int
    ) -> Iterator[tuple[int, str, bytes, int | None, int | None, float | None]]:
        """The id, person, vector, checksum, photo and quality of each template with a higher id."""
        stored = {1: "NULL, NULL, NULL", 2: "checksum, photo, NULL"}.get(
            self.version, "checksum, photo, quality"
        )
        query = f"SELECT rowid, person, vector, {stored} FROM templates WHERE rowid > ? ORDER BY 1"
        return self.connection.execute(query, [after])

    def _revise(self) -> None:
        self.connection.execute("UPDATE gallery SET revision = hex(randomblob(16))")

    def _create_tables(self) -> None:
        for statement in TABLES:
            self.connection.execute(statement)
        self._revise()

    def create(self, fingerprint: str | None) -> None:
        self.connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self.connection.execute(
            "CREATE TABLE gallery (model TEXT NOT NULL, revision TEXT NOT NULL)"
        )
        self.connection.execute("INSERT INTO gallery VALUES (?, '')", [fingerprint])
        self._create_tables()

    def migrate(self) -> None:
        if self.version == 2:
            self.connection.execute("ALTER TABLE templates ADD COLUMN quality REAL")
            self.connection.execute(f"PRAGMA user_version = {VERSION}")
            return
        self.connection.execute("ALTER TABLE templates RENAME TO old")
        self._create_tables()
        for person, vector in self.connection.execute(
            "SELECT person, vector FROM old ORDER BY rowid"
        ):
            self.insert(self.register(person), None, vector, None)
        self.connection.execute("DROP TABLE old")


@contextmanager
def transaction(
    path: Path, fingerprint: str | None, write: bool = False, create: bool = False
) -> Iterator[Database]:
    """A gallery of a model with another `fingerprint` is refused."""
    if create:  # templates are biometric data, so only the owner may read the file
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o600))
    elif not path.is_file():
        raise MlffError(f"{path}: there is no such gallery")
    try:
        with closing(
            sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)
        ) as connection:
            connection.execute("PRAGMA trusted_schema = OFF")
            connection.execute("PRAGMA secure_delete = ON")  # overwrites what is deleted
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            database = Database(connection)
            if not database.value("SELECT count(*) FROM sqlite_master"):
                if not create:
                    raise MlffError(f"{path}: nobody has been enrolled in this gallery")
                path.chmod(0o600)
                database.create(fingerprint)
            _check(path, database, fingerprint)
            if write and database.version < VERSION:
                database.migrate()
            yield database
            connection.execute("COMMIT")  # closing without this rolls back
    except sqlite3.Error as error:
        raise MlffError(f"{path}: cannot use the gallery: {error}") from error


def _check(path: Path, database: Database, fingerprint: str | None) -> None:
    if database.value("PRAGMA application_id") != APPLICATION_ID:
        raise MlffError(f"{path}: this is not an MLFF gallery")
    if database.version > VERSION:
        raise MlffError(f"{path}: format version {database.version} needs a newer MLFF")
    if fingerprint not in (None, database.value("SELECT model FROM gallery")):
        raise MlffError(
            f"{path}: this gallery was made with another model or preprocessing, so its "
            "templates cannot be compared; enrol the photos again into a new one"
        )


def is_gallery(path: Path) -> bool:
    """Whether it is an SQLite file, and so no other kind of data."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def vacuum(path: Path) -> None:
    """Rows that SQLite moved earlier can have left copies in the unused parts of pages."""
    with closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as connection:
        connection.execute("VACUUM")
