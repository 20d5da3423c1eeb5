"""A CSV file that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..files import replacing

Cell = str | float | None


def has_titles(path: Path, titles: Sequence[str]) -> bool:
    with path.open("rb") as file:
        return file.readline(1000).rstrip(b"\r\n") == ",".join(titles).encode("utf-8-sig")


def _cell(value: Cell) -> str | float:
    if value is None:
        return ""
    if not isinstance(value, str):
        return round(value, 8)  # which makes 1 of True
    text = value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def write_table(path: Path, titles: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    with (
        replacing(path, private=True) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        csv.writer(file).writerow(titles)
        # Text is quoted, since a spreadsheet may also part cells at a semicolon or a tab.
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
