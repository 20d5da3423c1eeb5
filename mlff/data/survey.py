"""What a sample of a data set's photos says about how they were cropped."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import ImageError
from .alignment import CROP
from .content import origin_of
from .faces import Faces, Files

SAMPLE = 32


def _sample(faces: Faces) -> Iterator[tuple[int, bool]]:
    """Some readable photos, and whether each has a five-point crop's size."""
    for index in range(0, len(faces), len(faces) // SAMPLE + 1):
        try:
            yield index, faces.read(index).shape[:2] == (CROP, CROP)
        except ImageError:
            continue


def mostly_crops(faces: Faces) -> bool:
    sized = [is_crop for _, is_crop in _sample(faces)]
    return sum(sized) > 0.75 * len(sized)


def has_foreign_crops(faces: Faces) -> bool:
    """Whether some are crops that do not record which photo they were cut from."""
    in_files = isinstance(faces.store, Files)
    return any(
        is_crop and not (in_files and origin_of(Path(faces.name(index))))
        for index, is_crop in _sample(faces)
    )
