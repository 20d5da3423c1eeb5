"""The one reader for text tables, as people and spreadsheets save them.

A reader of one kind of table says which rows are data. Every other row is the header, or is
reported, or is an error.
"""

import csv
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from ..errors import MlffError
from ..files import open_text
from .images import has_image_suffix

log = logging.getLogger(__name__)

SEPARATORS = "\t;,|"
MAX_LINE = 1 << 17  # characters
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.I)
PATH_LIKE = re.compile(r"[/\\].|\.[a-z]\w{1,4}$", re.I)


@dataclass(frozen=True, slots=True)
class Row:
    file: Path
    line: int
    text: str
    cells: list[str]  # with the empty ones, except at the end

    @property
    def fields(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def titles(self) -> list[str]:
        """The cells as a header has them: `#Person_Name` and `personName` give `person name`."""
        parted = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell) for cell in self.cells)
        return [" ".join(re.findall(r"[^\W_]+", cell.casefold())) for cell in parted]

    def error(self, expected: str) -> MlffError:
        got = self.text[:200]
        return MlffError(f"{self.file}, line {self.line}: got {got!r}, expected {expected}")


@dataclass(frozen=True)
class Table:
    file: Path
    rows: list[Row]  # those that are not empty
    comments: list[Row]  # lines that start with "# "; their cells are without it
    spaced: bool  # it is split at spaces, so one value may have become several cells

    def split(
        self,
        is_data: Callable[[Row], bool],
        is_header: Callable[[Row], bool],
        resembles: Callable[[Row, Row], bool],
        expected: str,
    ) -> tuple[Row | None, list[Row]]:
        """The header, if there is one, and the rows from the first that `is_data`.

        A row above those that `resembles` that first one may be data with a slip, and is an error.
        """
        notes = list(self.comments)
        rows: list[Row] = []
        for row in self.rows:
            (notes if row.text[0] == "#" and not is_data(row) else rows).append(row)
        first = next((index for index, row in enumerate(rows) if is_data(row)), None)
        if first is None:
            start = f"; line {rows[0].line} is {rows[0].text[:200]!r}" if rows else ""
            raise MlffError(f"{self.file}: found no line with {expected}{start}")
        above, data = rows[:first], rows[first:]
        remarks = [x for x in notes if x.line < data[0].line and len(x.cells) == len(data[0].cells)]
        header = next((row for row in (*above[::-1], *remarks[::-1]) if is_header(row)), None)
        for row in above:
            if not (header and row.line <= header.line) and resembles(row, data[0]):
                raise row.error(f"{expected}; if this is a title, start it with '# '")
        passed = sorted((x for x in (*above, *notes) if x is not header), key=lambda x: x.line)
        if passed:
            lines = ", ".join(f"line {row.line} ({row.text[:40]!r})" for row in passed[:5])
            more = f" and {len(passed) - 5} more" if len(passed) > 5 else ""
            log.warning("%s: passed over %s%s, as titles or comments", self.file, lines, more)
        return header, data


def read_table(path: Path) -> Table:
    lines: list[str] = []
    with open_text(path) as text:
        while line := text.readline(MAX_LINE + 2):
            lines.append(line.rstrip("\n "))
            if len(line) > MAX_LINE + 1 or "\0" in line:
                cause = "is no text" if "\0" in line else f"is longer than {MAX_LINE:,} characters"
                raise MlffError(f"{path}, line {len(lines)}: this {cause}")
    if lines and re.fullmatch(r"sep=.", lines[0]):  # Excel's way of naming it
        separator, lines[0] = lines[0][-1], ""
    else:
        separator = _separator(lines)
    table = Table(path, [], [], separator == " ")
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        line = line.lstrip(" ")
        if line[:1] == "#" and not line[1:2].strip():
            cells = _cells(line[1:].replace('"', ""), separator, iter(()))
            table.comments.append(Row(path, number, line, cells))
            continue
        try:
            cells = _cells(line, separator, (following for _, following in numbered))
        except csv.Error as error:
            raise Row(path, number, line, []).error(f"quotes around whole cells: {error}") from None
        if cells:
            table.rows.append(Row(path, number, line, cells))
    return table


def _separator(lines: list[str]) -> str:
    """The one that most of the last lines have outside quotes; titles are at the other end."""
    last = "\n".join(line for line in lines[-1000:] if line.strip() and line[:2] != "# ")
    sample = re.sub(r'"[^"]*"', "x", last).split("\n")[-100:]
    sample = [line.strip() for line in sample if line.strip(SEPARATORS + " ")]
    mark = max(SEPARATORS, key=lambda mark: sum(mark in line for line in sample))
    return mark if 2 * sum(mark in line for line in sample) >= max(1, len(sample)) else " "


def _cells(line: str, separator: str, following: Iterator[str]) -> list[str]:
    """A quoted cell may go on into the `following` lines."""
    if '"' not in line:
        cells = line.split(None if separator == " " else separator)
    else:
        lines = (
            (x.replace("\t", " ") if separator == " " else x) + "\n"
            for x in chain([line], following)
        )
        cells = next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        for later in (x for cell in cells for x in cell.split("\n")[1:]):
            if separator in later and any(
                has_image_suffix(x.strip()) for x in later.split(separator)
            ):
                raise csv.Error("this one takes in the rows below it")
        cells = [cell.replace("\n", " ") for cell in cells]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1].strip(SEPARATORS):
        cells.pop()
    return cells


class Paths:
    """Finds the files that a table names, in the first of some folders that has them."""

    def __init__(self, *folders: Path) -> None:
        self.folders = folders
        self._listing = cache(_by_composed_name)

    def __call__(self, text: str) -> Path:
        relative = text.replace("\\", "/")
        if len(self.folders) == 1 and relative.isascii():  # a long list must not wait for the disk
            return self.folders[0] / relative
        paths = [folder / relative for folder in self.folders]
        found = next(filter(None, map(self._existing, paths)), None)
        # A missing file is named where its folder is.
        return found or next((x for x in paths if self._existing(x.parent)), paths[0])

    def _existing(self, path: Path) -> Path | None:
        """macOS stores é as two characters, and a keyboard types it as one."""
        if os.path.lexists(path):
            return path
        parent = self._existing(path.parent) if len(path.parts) < 100 and path.name else None
        name = parent and self._listing(parent).get(unicodedata.normalize("NFC", path.name))
        return parent / name if parent and name else None

    def exists(self, text: str) -> bool:
        return os.path.isfile(self(text))  # noqa: PTH113, since Path.is_file raises for a long name

    def names_image(self, text: str) -> bool:
        """`#3/1.jpg` does, unless it is `3/1.jpg` commented out."""
        if text[:1] == "#" and not self.exists(text):
            return has_image_suffix(text) and not self.exists(text.lstrip("#"))
        return has_image_suffix(text) or self.exists(text)


def _by_composed_name(folder: Path) -> dict[str, str]:
    names = (path.name for path in folder.iterdir()) if folder.is_dir() else ()
    return {unicodedata.normalize("NFC", name): name for name in names}


def is_number(text: str) -> bool:
    return NUMBER.fullmatch(text) is not None


def whole_number(text: str) -> str | None:
    """Its digits, if it is one: spreadsheets and `.lst` files write 3 as 3.000000."""
    found = re.fullmatch(r"(\d{1,18})([.,]0+)?", text)
    return found and found[1]


def has_misspelt_path(row: Row, first: Row) -> bool:
    """Whether `row` has something like a path where the `first` row of data has one."""
    return len(row.fields) >= min(2, len(first.fields)) and any(
        PATH_LIKE.search(own) and PATH_LIKE.search(other)
        for own, other in zip(row.fields, first.fields, strict=False)
    )
