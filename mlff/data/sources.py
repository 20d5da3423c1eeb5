"""Opens a data set: a folder of people, a list of paths and labels, or RecordIO."""

import logging
import os
import re
from pathlib import Path

from ..errors import MlffError
from ..files import StrPath
from .faces import Faces, Files
from .images import is_image
from .recordio import open_recordio
from .tables import Roster, Row, names_image, read_image_table, read_rows, split_header

log = logging.getLogger(__name__)

ALIGNED_MARKER = ".mlff-aligned"
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
LABEL_HEADERS = ("label", "person", "identity", "name", "class", "subject", "id")


def find_images(folder: Path, _above: frozenset[Path] = frozenset()) -> list[Path]:
    """Every image below a folder, in a fixed order. Hidden files and clutter are left out."""
    real = folder.resolve()
    if real in _above:  # a link back up the tree
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
            continue
        path = folder / entry.name
        if entry.is_dir():
            found += find_images(path, _above | {real})
        elif (entry.is_file() or not path.exists()) and is_image(path):
            found.append(path)
    return found


def is_marked_aligned(path: Path) -> bool:
    """Whether `mlff align` wrote this file or folder."""
    path = path.resolve()
    return any((folder / ALIGNED_MARKER).exists() for folder in (path, *path.parents))


def open_faces(source: StrPath) -> Faces:
    path = Path(source)
    if not path.exists():
        raise MlffError(f"{path}: there is no such file or folder")
    if path.suffix.lower() == ".rec" or (path / "train.rec").exists():
        return open_recordio(path / "train.rec" if path.is_dir() else path)
    return _open_folder(path) if path.is_dir() else _open_list(path)


def _open_folder(folder: Path) -> Faces:
    depth = len(folder.parts)
    images = find_images(folder)
    paths = [path for path in images if len(path.parts) > depth + 1]
    if not paths:
        raise MlffError(
            f"{folder}: found no photos in sub-folders; each person needs one of their own"
        )
    if loose := len(images) - len(paths):
        log.warning("%s: left out %d images that are in no person's sub-folder", folder, loose)
    names = [path.parts[depth] for path in paths]
    return Faces.named(Files(paths), names, is_marked_aligned(folder))


def _open_list(file: Path) -> Faces:
    header, rows = read_image_table(file)
    if not rows:
        raise MlffError(f"{file}: found no line with an image's path and a label")
    titles = [title.lower() for title in header[-1].cells] if header else []
    people: dict[Path, str] = {}
    for row in rows:
        path, name = _path_and_label(row, titles)
        if people.setdefault(path, name) != name:
            raise row.error(f"the label that this image has above, {people[path]!r}")
    for spellings in Roster(people.values()).loose.values():
        if len(spellings) > 1:
            raise MlffError(f"{file}: the labels {spellings} may be one person; spell them alike")
    paths = list(people)
    aligned = all(map(is_marked_aligned, {path.parent for path in paths}))
    return Faces.named(Files(paths), list(people.values()), aligned)


def _path_and_label(row: Row, titles: list[str]) -> tuple[Path, str]:
    fields = row.fields
    column = next((i for i, field in enumerate(fields) if names_image(row, field)), None)
    if len(fields) < 2 or column is None:
        raise row.error("an image's path and a label")
    for title in LABEL_HEADERS:
        if title in titles and len(titles) == len(row.cells) > 2:
            label = row.cells[titles.index(title)]
            if not label:
                raise row.error(f"a value in the column {title!r}")
            if label != fields[column] and not (row.spaced and column):
                return row.path(fields[column]), label
    if len(fields) == 2:
        return row.path(fields[column]), fields[1 - column]
    if row.spaced and column < len(fields) - 1:
        return row.path(" ".join(fields[: column + 1])), " ".join(fields[column + 1 :])
    raise row.error("a path and a label, or a header that calls one column 'label'")


def keep_people(faces: Faces, file: StrPath) -> Faces:
    """Only the people that a file lists, one a line. A number after the name is passed over."""
    roster = Roster(faces.people)

    def person(row: Row) -> str | None:
        line = " ".join(row.fields)
        return roster.find(line) or roster.find(re.sub(r"[\s,;]+\d+$", "", line))

    rows = read_rows(Path(file))
    if len(rows) > 1 and rows[0].fields == [str(len(rows) - 1)] and len(rows[1].fields) > 1:
        del rows[0]  # LFW's count of the people, which could pass for a name that is a number
    header, rows = split_header(rows, lambda row: person(row) is not None)
    if not rows:
        raise MlffError(f"{file}: found no name of a person in the data")
    for row in header:
        if not row.fields[0].isdigit():
            log.warning("%s, line %d: took %r as a title", file, row.line, " ".join(row.fields))
    names = []
    for row in rows:
        if (name := person(row)) is None:
            raise row.error("the name of a person in the data")
        names.append(name)
    return faces.take(faces.shows(names)).compact()
