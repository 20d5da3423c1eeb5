"""Parent-child pairs in five folds: KinFaceW, UB KinFace, or a list."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..data.content import picture_digest
from ..data.faces import Indices, digest_of_path
from ..data.folders import find_images
from ..data.images import Pixels
from ..errors import ImageError, MlffError, require
from ..faces.detection import Detector
from ..files import StrPath
from .crops import crop
from .lists import read_list

log = logging.getLogger(__name__)

FOLDS = 5
KINFACEW = {"fs": "father-son", "fd": "father-dau", "ms": "mother-son", "md": "mother-dau"}
UB = {"02": "young parent", "03": "old parent"}


@dataclass(frozen=True)
class KinPairs:
    """Pair i is crops[parent[i]] and crops[child[i]]."""

    crops: Pixels
    style: str  # of the crops
    parent: Indices
    child: Indices
    kin: NDArray[np.bool_]
    fold: Indices
    relation: NDArray[np.str_]


def open_pairs(
    data: StrPath, detector: Detector, *, grey_ub: bool = True, seed: int = 0
) -> KinPairs:
    path = Path(data)
    if (path / "meta_data").is_dir():
        return _open_kinfacew(path, detector)
    if all((path / folder).is_dir() for folder in ("01", *UB)):
        photos = {folder: {x.stem: x for x in find_images(path / folder)} for folder in ("01", *UB)}
        listed = [
            (photos[folder][number], child, relation)
            for folder, relation in UB.items()
            for number, child in photos["01"].items()
            if number in photos[folder]
        ]
        return _with_negatives(listed, "eyes" if grey_ub else "template", detector, seed)
    if path.is_dir():
        raise MlffError(
            f"{path}: expected KinFaceW (with meta_data), UB KinFace (01, 02, 03) or a CSV file"
        )
    return _with_negatives(read_list(path), "template", detector, seed)


def _open_kinfacew(folder: Path, detector: Detector) -> KinPairs:
    read, images, rows = require("scipy.io", "kinship").loadmat, {}, []  # type: ignore[var-annotated]
    for code, relation in KINFACEW.items():
        file = folder / "meta_data" / f"{code}_pairs.mat"
        try:
            for fold, kin, *names in read(file)["pairs"]:
                paths = (folder / "images" / relation / name.item() for name in names)
                parent, child = (images.setdefault(path, len(images)) for path in paths)
                rows.append((parent, child, bool(kin.item()), int(fold.item()) - 1, relation))
        except Exception as error:  # SciPy raises many kinds on a damaged file
            raise MlffError(f"{file}: cannot read the pairs: {error}") from error
    crops = np.stack([crop(path, "template", detector) for path in images])
    return KinPairs(crops, "template", *map(np.array, zip(*rows, strict=True)))


def _crop_pairs(
    listed: list[tuple[Path, Path, str]], style: str, detector: Detector
) -> tuple[list[Pixels], list[tuple[int, int, str]]]:
    """The distinct crops, and the distinct pairs of their numbers. Copies of a photo are one."""
    crops, number, by_content = [], {}, {}  # type: ignore[var-annotated]
    for path in dict.fromkeys(path for pair in listed for path in pair[:2]):
        try:
            face = crop(path, style, detector)
        except ImageError as error:
            log.warning("%s", error)
            continue
        digests = digest_of_path(path), picture_digest(face)
        number[path] = next((by_content[x] for x in digests if x in by_content), len(crops))
        by_content.update(dict.fromkeys(digests, number[path]))
        if number[path] == len(crops):
            crops.append(face)
    if copies := len(number) - len(crops):
        log.warning("%d photos are copies of other photos; each counts once.", copies)
    usable = ((number[a], number[b], x) for a, b, x in listed if a in number and b in number)
    rows = [row for row in dict.fromkeys(usable) if row[0] != row[1]]
    if len(rows) < len(listed):
        log.warning(
            "Left out %d of %d pairs, as unusable, repeated, or a photo with itself.",
            *(len(listed) - len(rows), len(listed)),
        )
    return crops, rows


def _with_negatives(
    listed: list[tuple[Path, Path, str]], style: str, detector: Detector, seed: int
) -> KinPairs:
    """Pairs that share a photo are one family. A family stays in one fold, and each parent also
    gets the child of another family in that fold."""
    crops, rows = _crop_pairs(listed, style, detector)
    too_few = MlffError(
        f"five folds need at least {2 * FOLDS} families with usable photos in each relation"
    )
    if not rows:
        raise too_few
    parent, child, relation = map(np.array, zip(*rows, strict=True))
    links = require("scipy.sparse", "kinship").coo_array(
        (np.ones(len(rows)), (parent, child)), (len(crops),) * 2
    )
    _, of_photo = require("scipy.sparse.csgraph", "kinship").connected_components(
        links, directed=False
    )
    _, family = np.unique(of_photo[parent], return_inverse=True)
    rng = np.random.default_rng(seed)
    fold = rng.permutation(family.max() + 1)[family] % FOLDS
    stranger = np.empty_like(child)
    for name in np.unique(relation):
        for index in range(FOLDS):
            group = np.flatnonzero((fold == index) & (relation == name))
            if len(set(family[group])) < 2:
                raise too_few
            todo = group
            while len(todo):
                drawn = rng.choice(group, len(todo))
                stranger[todo], todo = child[drawn], todo[family[drawn] == family[todo]]
    kin = np.arange(2 * len(rows)) < len(rows)
    parent, fold, relation = (np.tile(x, 2) for x in (parent, fold, relation))
    return KinPairs(
        np.stack(crops),
        style,
        parent,
        np.concatenate([child, stranger]),
        kin,
        fold,
        relation,
    )
