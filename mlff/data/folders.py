"""Finding the images in a folder, and the people in a folder of people."""

import logging
import os
import re
from pathlib import Path

from ..errors import MlffError
from .faces import Faces, Files
from .images import is_image

log = logging.getLogger(__name__)

ALIGNED_MARKER = ".mlff-aligned"
OUTPUT_MARKER = ".mlff-output"  # such a folder is read only if it is the one that is named
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
MAX_DEPTH = 100
_PART = r"({})([ _-]?(set|data|images|\d+))?"
SPLIT_NAME = re.compile(_PART.format("train(ing)?|test(ing)?|valid(ation)?|gallery|probes?"), re.I)
SPLIT_OR_PERSON = re.compile(_PART.format("val|dev|eval|query"), re.I)


def find_images(folder: Path, _above: frozenset[Path] = frozenset()) -> list[Path]:
    """Every image below a folder, in a fixed order. Hidden files and clutter are left out, and
    what cannot be opened is named and passed over."""
    real = folder.resolve()
    if real in _above:
        log.warning("%s: passed over, since it links back to a folder above it", folder)
        return []
    if len(_above) > MAX_DEPTH:
        raise MlffError(f"{folder}: folders are nested more than {MAX_DEPTH} deep")
    found: list[Path] = []
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if _above and any(entry.name == OUTPUT_MARKER for entry in entries):
        log.warning("%s: passed over, since it holds MLFF's own drawings or sorted faces", folder)
        return []
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
            continue
        path = folder / entry.name
        try:
            if entry.is_dir():
                found += find_images(path, _above | {real})
            elif (entry.is_file() or not path.exists()) and is_image(path):
                found.append(path)
        except OSError as error:
            log.warning("%s: passed over: %s", path, error.strerror)
    return found


def is_marked_aligned(path: Path) -> bool:
    """Whether this file or folder is in one that `mlff align` wrote."""
    path = Path(os.path.realpath(path))  # unlike Path.resolve, it accepts a loop of links
    return any((folder / ALIGNED_MARKER).exists() for folder in (path, *path.parents))


def open_folder(folder: Path, check_layout: bool = True) -> Faces:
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
    faces = Faces.named(Files(paths), names, is_marked_aligned(folder))
    if check_layout:
        inner = {x.parts[depth : depth + 2] for x in paths if len(x.parts) > depth + 2}
        _check_layout(folder, faces.people, inner)
    return faces


def _check_layout(folder: Path, people: list[str], inner: set[tuple[str, ...]]) -> None:
    """`inner` has a (person, sub-folder) for each sub-folder with photos."""
    nested = sorted({person for person, _ in inner})
    splits = [x for x in nested if SPLIT_NAME.fullmatch(x)]
    if not splits and all(map(SPLIT_OR_PERSON.fullmatch, people)):
        splits = nested
    if splits:
        raise MlffError(
            f"{folder}: {', '.join(splits)} would be taken for people, but seem to be parts of a "
            f"data set, with people inside; name one, such as {folder / splits[0]}"
        )
    if len(nested) == len(people) <= 3 and len(inner) >= 3 * len(people):
        log.warning(
            "%s: taking %s for the people. If their sub-folders are, name the folder above those.",
            folder,
            ", ".join(people),
        )
