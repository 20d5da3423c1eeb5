"""`mlff align`: a folder of crops that mirrors a folder of photos.

Each crop records its photo and its source, and the folder's marker lists the sources. So it is
known which files are ours to replace or remove, even after a kill.
"""

import json
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ..data.content import Origin, digest, origin_of
from ..data.faces import digest_of_path
from ..data.folders import ALIGNED_MARKER, find_images
from ..data.images import Pixels, read_image
from ..errors import ImageError, MlffError, NoFaceError
from ..files import StrPath, replacing
from .alignment import CROP
from .detection import Detector

log = logging.getLogger(__name__)

VERSION = 2
SAME_CROP = 12  # the mean difference, in levels of 255, that another detector's crop may have


def align_folder(
    photos: StrPath, out: StrPath, detector: Detector | None = None
) -> Iterator[tuple[Path, ImageError | None]]:
    """Writes each photo's crop as a PNG in the same place under `out`, and yields each outcome.
    Then it removes this source's crops whose photos have moved or gone."""
    photos, out, detector = Path(photos), Path(out), detector or Detector()
    source = photos.resolve()
    if source.is_relative_to(out.resolve()) or out.resolve().is_relative_to(source):
        raise MlffError(f"{out}: neither the photos' folder nor the crops' may be inside the other")
    if out.exists() and any(out.iterdir()) and not (out / ALIGNED_MARKER).exists():
        raise MlffError(f"{out}: this folder holds other files; name a new one")
    targets, sources = _targets(photos, out), _read_marker(out)
    origins = {path: origin_of(path) for path in (find_images(out) if out.exists() else ())}
    if sources is None:
        own = _version1_crops(out, origins, targets, detector)
    else:
        own = _own_crops(source, sources, origins, targets)
    for target, path in targets.items():
        if target not in own and os.path.lexists(target):
            origin = origins.get(target)
            if not origin or origin.photo != digest_of_path(path):
                raise _clash(target, path)

    out.mkdir(0o700, parents=True, exist_ok=True)
    if sources is not None or not origins:  # a version 1 folder stays one until all is replaced
        _write_marker(out, [*(sources or ()), str(source)])

    def align_one(target: Path) -> tuple[Path, ImageError | None]:
        path = targets[target]
        try:
            crop = _crop(path, detector)
        except ImageError as error:
            return path, error
        origin = Origin(digest_of_path(path), _number_of(source))
        with replacing(target, private=True) as draft:
            Image.fromarray(crop).save(draft, compress_level=1, pnginfo=origin.chunk())
        own.discard(target)
        return path, None

    with ThreadPoolExecutor() as pool:
        yield from pool.map(align_one, targets)
    _remove(own, out)
    _write_marker(out, [*(sources or ()), str(source)])


def _crop(path: Path, detector: Detector) -> Pixels:
    try:
        return detector.align(read_image(path))
    except NoFaceError as error:
        raise NoFaceError(f"{path}: {error}") from None


def _targets(photos: Path, out: Path) -> dict[Path, Path]:
    """Each crop's photo."""
    paths = [photos] if photos.is_file() else find_images(photos)
    if not paths:
        raise MlffError(f"{photos}: found no images")
    targets: dict[Path, Path] = {}
    root = photos.parent if photos.is_file() else photos
    for path in paths:
        target = out / path.relative_to(root).with_suffix(".png")
        while target in targets:  # a.jpg and a.png
            target = target.with_stem(f"{target.stem}_")
        targets[target] = path
    return targets


def _read_marker(out: Path) -> list[str] | None:
    """The sources; None for version 1, which recorded none."""
    marker = out / ALIGNED_MARKER
    if not marker.exists():
        return []
    if (content := marker.read_bytes()).startswith(b"version 1:"):
        return None
    try:
        recorded = json.loads(content)
        newer, sources = recorded["version"] > VERSION, list(map(str, recorded.get("sources", ())))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise MlffError(f"{marker}: this is damaged; align into a new folder") from error
    if newer:
        raise MlffError(f"{marker}: format version {recorded['version']} needs a newer MLFF")
    return sources


def _write_marker(out: Path, sources: list[str]) -> None:
    with replacing(out / ALIGNED_MARKER) as draft:
        draft.write_text(json.dumps({"version": VERSION, "sources": sorted(set(sources))}) + "\n")


def _number_of(source: StrPath) -> int:
    return digest(os.fsencode(source))


def _own_crops(
    source: Path, sources: list[str], origins: dict[Path, Origin | None], targets: dict[Path, Path]
) -> set[Path]:
    """Those of this source, which may have moved: it is any that is gone and had its photos."""
    numbers = {_number_of(source)}
    gone = {_number_of(path) for path in sources if not Path(path).exists()}
    if left := [x for x in origins.values() if x and x.source in gone]:
        here = set(map(digest_of_path, targets.values()))
        numbers |= {origin.source for origin in left if origin.photo in here}
    return {path for path, origin in origins.items() if origin and origin.source in numbers}


def _version1_crops(
    out: Path, origins: dict[Path, Origin | None], targets: dict[Path, Path], detector: Detector
) -> set[Path]:
    """They do not say where they came from, so each must show the photo that will replace it."""
    own = set()
    for path in (x for x, origin in origins.items() if x.suffix == ".png" and not origin):
        try:
            old = read_image(path)
            if old.shape[:2] != (CROP, CROP):
                continue
            if path not in targets:
                raise MlffError(
                    f"{path}: this crop has no photo in the source, and {out} is of a version that "
                    "cannot tell whether it had; remove such crops, or name a new folder"
                )
            if np.abs(_crop(targets[path], detector).astype(int) - old).mean() <= SAME_CROP:
                own.add(path)
        except ImageError:
            continue
    return own


def _clash(target: Path, photo: Path) -> MlffError:
    return MlffError(
        f"{target}: this is from another source, and the crop of {photo} would replace it; "
        "remove it, or name a new folder"
    )


def _remove(crops: set[Path], out: Path) -> None:
    for crop in crops:
        crop.unlink(missing_ok=True)
        with suppress(OSError):  # it stops at the first folder that is not empty
            for folder in crop.relative_to(out).parents[:-1]:
                (out / folder).rmdir()
    if crops:
        log.warning("Removed %d crops whose photos have moved, changed or gone.", len(crops))
