"""A file that lists some of a data set's people."""

from pathlib import Path

import numpy as np

from ..files import StrPath
from .faces import Faces
from .lists import PERSON_TITLE
from .names import Roster
from .tables import SEPARATORS, Row, is_number, read_table

EXPECTED = "the name of a person in the data"


def keep_people(faces: Faces, file: StrPath) -> Faces:
    """Only the people that a file lists, one a line, perhaps with their number of photos."""
    table, roster = read_table(Path(file)), Roster(faces.people)
    photos = dict(zip(faces.people, np.bincount(faces.labels).tolist(), strict=False))
    counted = _remove_counts(table.rows)

    def person(row: Row, column: int | None = None) -> str | None:
        if column is not None:
            return roster.find("".join(row.cells[column : column + 1]))
        whole = row.text.strip(SEPARATORS), " ".join(row.fields)
        if found := next(filter(None, map(roster.find, whole)), None):
            return found
        *words, number = row.fields
        if not is_number(number) or not (found := roster.find(" ".join(words))):
            return None
        # After a mere space, the number might be part of a name that the data lacks.
        parted = "\t" in row.text or not table.spaced
        return found if parted or counted or number == str(photos[found]) else None

    def name_columns(row: Row) -> list[int]:
        return [i for i, title in enumerate(row.titles) if PERSON_TITLE.fullmatch(title)]

    def is_data(row: Row) -> bool:
        return bool(person(row) or (not table.spaced and any(map(roster.find, row.fields))))

    header, rows = table.split(is_data, lambda x: bool(name_columns(x)), lambda *_: True, EXPECTED)
    column = None
    if header and len(header.cells) > 1 and not table.spaced:
        found = [x for x in name_columns(header) if person(rows[0], x)]
        if len(found) != 1:
            raise header.error("one column of people in the data, with a title such as 'name'")
        (column,) = found
    names = []
    for row in rows:
        if (name := person(row, column)) is None:
            raise row.error(EXPECTED)
        names.append(name)
    wanted = Roster(names)
    return faces.take(faces.is_of([x for x in faces.people if wanted.find(x)])).compact()


def _remove_counts(rows: list[Row]) -> bool:
    """LFW's files have the number of people above each block, and above several blocks their
    number. Either could pass for a name. Returns whether there were any."""
    lone = [i for i, row in enumerate(rows) if len(row.cells) == 1 and row.cells[0].isdecimal()]
    ends = [*lone[1:], len(rows)]
    counts = [
        index
        for index, end in zip(lone, ends, strict=False)
        if end > index + 1 and rows[index].cells == [str(end - index - 1)]
        if is_number(rows[index + 1].cells[-1])
    ]
    if counts and counts[0] and rows[counts[0] - 1].cells == [str(len(counts))]:
        counts.insert(0, counts[0] - 1)
    dropped = set(counts)
    rows[:] = [row for index, row in enumerate(rows) if index not in dropped]
    return bool(counts)
