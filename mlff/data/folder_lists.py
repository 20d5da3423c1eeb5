"""A list that gives a name to each of some folders, as `mlff cluster` writes one to fill in."""

import logging
from pathlib import Path

from ..errors import MlffError
from .faces import Faces, Files
from .folders import find_images
from .images import has_image_suffix
from .names import name_key
from .tables import Paths, Row, Table, is_number

log = logging.getLogger(__name__)

EXPECTED = "a folder beside the list, its number of faces and a name"


def _is_header(row: Row) -> bool:
    return {"folder", "name"} <= set(row.titles)


def lists_folders(table: Table) -> bool:
    names_images = any(has_image_suffix(cell) for row in table.rows[-20:] for cell in row.cells)
    return any(map(_is_header, table.rows[:20])) and not names_images


def open_folder_list(table: Table) -> Faces:
    """Folders with no name are left out. Folders with the same name are one person's."""
    header, paths = next(filter(_is_header, table.rows)), Paths(table.file.parent)
    _, rows = table.split(lambda x: x.line > header.line, _is_header, lambda *_: False, EXPECTED)
    at, name_at = header.titles.index("folder"), header.titles.index("name")
    counts = header.titles.index("faces") if "faces" in header.titles else None
    named: dict[Path, str] = {}
    for row in rows:
        cells = row.cells + [""] * (len(header.cells) - len(row.cells))
        if table.spaced and name_at == len(header.cells) - 1:
            cells[name_at:] = [" ".join(cells[name_at:])]
        if len(cells) > len(header.cells):
            raise row.error(f"{len(header.cells)} cells; put a name with a comma in quotes")
        if not (name := cells[name_at]):
            if counts is not None and cells[counts] and not is_number(cells[counts]):
                raise row.error(f"the name in column {name_at + 1}, after the number of faces")
            continue
        if not cells[at] or not (folder := paths(cells[at])).is_dir():
            raise row.error(f"a folder that is beside the list, and {cells[at]!r} is none")
        if name_key(named.setdefault(folder, name)) != name_key(name):
            raise row.error(f"the name that this folder has above, {named[folder]!r}")
    found = [(path, name) for folder, name in named.items() for path in find_images(folder)]
    if not found:
        raise MlffError(f"{table.file}: no folder with photos has a name; type some into the list")
    if unnamed := len(rows) - len(named):
        log.warning("%s: passed over %d rows that have no name, or repeat one", table.file, unnamed)
    return Faces.named(Files([path for path, _ in found]), [name for _, name in found])
