"""Text tables as people save them: any common separator, blank rows, a title above the data."""

import csv
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import MlffError
from .images import SUFFIXES


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    fields: list[str]
    cells: list[str]  # the same with the empty ones, for matching a header
    spaced: bool  # the file is split at spaces, so one value may have become several fields

    def error(self, expected: str) -> MlffError:
        got = " ".join(self.fields)[:200]
        return MlffError(f"{self.file}, line {self.line}: got {got!r}, expected {expected}")

    def path(self, text: str) -> Path:
        return self.file.parent / text.replace("\\", "/")


def read_rows(path: Path) -> list[Row]:
    """The rows that are neither empty nor # comments, without their empty fields."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise MlffError(f"{path}: this is not UTF-8 text; save it as UTF-8") from error
    numbered = [(i, line) for i, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")]
    last = [line.strip() for _, line in numbered[-100:]]  # titles are at the other end
    separator = max("\t;,", key=lambda mark: sum(mark in line for line in last))
    spaced = 2 * sum(separator in line for line in last) < len(last)
    rows = []
    for number, line in numbered:
        text, mark = (line.replace("\t", " "), " ") if spaced else (line, separator)
        try:
            fields = next(csv.reader([text], delimiter=mark, skipinitialspace=True))
        except csv.Error as error:
            raise MlffError(f"{path}, line {number}: {error}") from error
        cells = [field.strip() for field in fields]
        if fields := [cell for cell in cells if cell and cell.strip(",;")]:
            rows.append(Row(path, number, fields, fields if spaced else cells, spaced))
    return rows


def split_header(rows: list[Row], is_data: Callable[[Row], bool]) -> tuple[list[Row], list[Row]]:
    """The titles and headers above the first row of data, and the rest."""
    first = next((index for index, row in enumerate(rows) if is_data(row)), len(rows))
    return rows[:first], rows[first:]


def names_image(row: Row, text: str) -> bool:
    return Path(text).suffix.lower() in SUFFIXES or (len(text) < 255 and row.path(text).is_file())


def read_image_table(path: Path) -> tuple[list[Row], list[Row]]:
    """`split_header` for a table whose data begins at the first row that names an image."""
    return split_header(read_rows(path), lambda row: any(names_image(row, x) for x in row.fields))


def plain_name(name: str) -> str:
    """A person's name, without the ways of spelling it that people treat as the same."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())


class Roster:
    """Finds people by name: exactly if possible, otherwise by `plain_name`."""

    def __init__(self, people: Iterable[str]) -> None:
        self.exact = set(people)
        self.loose: dict[str, list[str]] = {}
        for person in sorted(self.exact):
            self.loose.setdefault(plain_name(person), []).append(person)

    def find(self, name: str) -> str | None:
        matches = [name] if name in self.exact else self.loose.get(plain_name(name), [])
        if len(matches) > 1:
            raise MlffError(f"{name!r} could be any of {', '.join(matches)}; spell it exactly")
        return matches[0] if matches else None
