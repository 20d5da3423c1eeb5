"""What a sample of a data set's photos says about how they were cropped."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from ..data.content import origin_of
from ..data.faces import Faces, Files
from ..data.images import Pixels
from ..errors import ImageError
from .crop_pattern import LIKELY, crop_likeness, has_crop_size

SAMPLE = 32


def _sample(faces: Faces) -> Iterator[tuple[int, Pixels]]:
    """Some readable photos."""
    for index in range(0, len(faces), len(faces) // SAMPLE + 1):
        try:
            yield index, faces.read(index)
        except ImageError:
            continue


def mostly_crops(faces: Faces) -> bool:
    """Whether most have a five-point crop's size, and those mostly look like one."""
    likeness = [crop_likeness(x) if has_crop_size(x) else None for _, x in _sample(faces)]
    sized = [x for x in likeness if x is not None]
    return len(sized) > 0.75 * len(likeness) and median(sized) >= LIKELY


def has_foreign_crops(faces: Faces) -> bool:
    """Whether some are crops that do not record which photo they were cut from."""
    in_files = isinstance(faces.store, Files)
    return any(
        has_crop_size(pixels) and not (in_files and origin_of(Path(faces.name(index))))
        for index, pixels in _sample(faces)
    )
