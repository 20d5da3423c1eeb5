"""A text file of parents' and children's photos."""

import logging
import re
from pathlib import Path

from ..data.tables import Paths, Row, has_misspelt_path, read_table

log = logging.getLogger(__name__)

EXPECTED = "a parent's photo and a child's, and nothing else"
PARENT = re.compile(r"\b(parent|father|mother|dad|daddy|m[ou]m|m[ou]mmy|papa|mama)")
CHILD = re.compile(r"\b(child|kid|son|dau|offspring|baby)")


def _roles(row: Row) -> list[int]:
    """For each cell of a header: 1 for the parent's, -1 for the child's, 0 if it does not say."""
    return [bool(PARENT.search(x)) - bool(CHILD.search(x)) for x in row.titles if x]


def read_list(file: Path) -> list[tuple[Path, Path, str]]:
    """The parent comes first, unless a header says otherwise."""
    table, paths = read_table(file), Paths(file.parent)

    def is_data(row: Row) -> bool:
        return any(map(paths.names_image, row.fields))

    def is_header(row: Row) -> bool:
        return len(row.fields) > 1 and any(_roles(row)) and not has_misspelt_path(row, row)

    header, rows = table.split(is_data, is_header, has_misspelt_path, EXPECTED)
    for row in rows:
        # Another column might say that a pair is not kin, so it cannot be passed over.
        if len(row.fields) != 2:
            raise row.error(EXPECTED)
    roles = _roles(header) if header else []
    if table.spaced:  # a title of several words became several cells
        roles = [role for role in roles if role] if len(roles) > 2 else roles
    order = 1
    if header and len(roles) == 2:
        if roles[0] == roles[1]:
            raise header.error("a header that says which is the parent and which the child")
        order = 1 if roles[0] > roles[1] else -1
    elif table.rows[0] is not rows[0]:
        log.warning("%s: no header names them, so taking the parent to be the first column.", file)
    pairs = []
    for row in rows:
        parent, child = map(paths, row.fields[::order])
        pairs.append((parent, child, "parent-child"))
    return pairs
