"""Pairs of photos for verification: from LFW's files, InsightFace's .bin files, or drawn."""

import codecs
import io
import pickle
import pickletools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError
from .faces import Faces, Indices
from .sources import find_images
from .tables import Roster, Row, read_rows, split_header

FOLDS = 10


@dataclass(frozen=True)
class Pairs:
    """Pair i is images[first[i]] and images[second[i]]."""

    images: list[Any]
    first: Indices
    second: Indices
    same: NDArray[np.bool_]
    folds: Indices
    people: set[str] | None  # None where the file names nobody


def dealt_folds(same: NDArray[np.bool_]) -> Indices:
    """Folds for pairs that come without any: each kind of pair is dealt out in turn."""
    return (np.where(same, np.cumsum(same), np.cumsum(~same)) - 1) % FOLDS


def read_lfw_pairs(file: Path, folder: Path) -> Pairs:
    """Lines of `name i j` or `name1 i name2 j`, below an optional count of folds and pairs."""
    if not folder.is_dir():
        raise MlffError(f"{folder}: expected the folder of people that {file} refers to")
    roster = Roster(path.name for path in folder.iterdir() if path.is_dir())
    photos: dict[str, dict[str, Path]] = {}
    images: dict[Path, int] = {}

    def is_pair(row: Row) -> bool:
        return (
            len(row.fields) in (3, 4) and row.fields[1].isdecimal() and row.fields[-1].isdecimal()
        )

    def image(row: Row, name: str, number: str) -> int:
        if (person := roster.find(name)) is None:
            raise row.error(f"a person who has a folder in {folder}")
        if person not in photos:
            photos[person] = {path.stem: path for path in find_images(folder / person)}
        stem = f"{person}_{int(number):04}"
        if stem not in photos[person]:
            raise row.error(f"a photo that exists, but {folder / person} has no {stem}")
        return images.setdefault(photos[person][stem], len(images))

    header, rows = split_header(read_rows(file), is_pair)
    if not rows:
        raise MlffError(f"{file}: found no line of the form 'name i j' or 'name1 i name2 j'")
    indices = []
    for row in rows:
        if not is_pair(row):
            raise row.error("'name i j' or 'name1 i name2 j'")
        name, i, *other, j = row.fields
        indices.append((image(row, name, i), image(row, other[0] if other else name, j)))
    first, second = np.array(indices).T
    owners = np.array([path.relative_to(folder).parts[0] for path in images])
    same = owners[first] == owners[second]
    folds = dealt_folds(same)
    if header and len(header[-1].fields) <= 2 and all(x.isdecimal() for x in header[-1].fields):
        *count, each = map(int, header[-1].fields)
        if len(rows) != 2 * each * (count[0] if count else 1):
            raise header[-1].error(f"counts that fit the {len(rows)} pairs below")
        if count and count[0] > 1:
            folds = np.arange(len(rows)) // (2 * each)
    return Pairs(list(images), first, second, same, folds, set(photos))


class _Array:
    """Stands in for NumPy's classes, so that a pickle can neither call them nor size an array."""

    def __init__(self, *arguments: Any) -> None:
        self.data = next((x for x in arguments if isinstance(x, (bytes, bytearray))), b"")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.data = state[-1]

    def __bool__(self) -> bool:
        return any(self.data)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        arrays = "ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"
        if module.split(".")[0] == "numpy" and name in arrays:
            return _Array
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, _: codecs.encode(text, "latin1")
        raise ValueError(f"it asks for {module}.{name}, but may hold only arrays")


def read_bin_pairs(file: Path) -> Pairs:
    """A pickle of (2N encoded images, N booleans). No code that it names is run."""
    data = file.read_bytes()
    try:
        # The unpickler allocates whatever sizes and memo slots a file claims, so check them first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and argument > len(data):  # type: ignore[operator]
                raise ValueError("it claims more data than it has")
        encoded, flags = _ArraysOnly(io.BytesIO(data), encoding="bytes").load()
        images = [x.data if isinstance(x, _Array) else x for x in encoded]
        if isinstance(flags, _Array):  # of any item size
            flags = np.frombuffer(flags.data, np.uint8).reshape(len(images) // 2, -1).any(1)
        same = np.array([bool(x) for x in flags], bool)
        are_encoded = all(isinstance(x, (bytes, bytearray)) for x in images)
        if not are_encoded or len(images) != 2 * len(same):
            raise ValueError("expected two encoded images for each flag")
    except Exception as error:  # a damaged pickle raises many kinds
        raise MlffError(f"{file}: not an InsightFace verification file: {error}") from error
    pair = np.arange(len(same))
    folds = pair * FOLDS // max(1, len(same))
    return Pairs(list(map(bytes, images)), 2 * pair, 2 * pair + 1, same, folds, None)


def draw_pairs(faces: Faces, most: int = 10_000, seed: int = 0) -> Pairs:
    """Equally many pairs of one person and of two; the images are indices into `faces`."""
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(faces)), faces.labels))
    labels = faces.labels[order]
    # Up to three partners a photo, so that people with many photos do not swamp the rest.
    near = np.concatenate(
        [np.flatnonzero(labels[gap:] == labels[:-gap])[:, None] + [0, gap] for gap in (1, 2, 3)]
    )
    if not len(near) or labels[0] == labels[-1]:
        raise MlffError("pairs need at least two people, and one of them with two photos")
    matching = rng.permutation(near)[:most]
    start, end = (
        np.searchsorted(labels, labels[matching[:, 0]], side) for side in ("left", "right")
    )
    stranger = (end + rng.integers(len(faces) - (end - start))) % len(faces)
    first = order[np.tile(matching[:, 0], 2)]
    second = order[np.concatenate([matching[:, 1], stranger])]
    same = faces.labels[first] == faces.labels[second]
    return Pairs(list(range(len(faces))), first, second, same, dealt_folds(same), set(faces.people))
