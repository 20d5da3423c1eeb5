"""A photo is its content: 64-bit digests that tell photos apart, and hold nothing of the picture.

A file's digest needs no decoding. A crop that `mlff align` wrote has the digest of its photo.
A picture's digest is of pixels, and so is the same in any lossless format.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngInfo

from .images import Pixels

Digests = NDArray[np.int64]
UNREADABLE = 0  # in place of the digest of a file that is missing or empty
HEAD_BYTES = 128
_PNG_HEADER_BYTES = 33
# A text chunk straight after a PNG file's signature and header.
_ORIGIN = re.compile(rb"\x89PNG.{33}tEXtmlff origin\0(-?\d{1,19}) (-?\d{1,19})\.", re.DOTALL)


@dataclass(frozen=True)
class Origin:
    """What a crop records of where it came from."""

    photo: int  # its digest
    source: int  # the digest of the path that was given to `align`

    @classmethod
    def read(cls, file: bytes) -> Self | None:
        """The first HEAD_BYTES are enough."""
        found = _ORIGIN.match(file)
        return cls(*(_signed(int(x)) for x in found.groups())) if found else None

    def chunk(self) -> PngInfo:
        info = PngInfo()
        info.add_text("mlff origin", f"{self.photo} {self.source}.")
        return info


def origin_of(path: Path) -> Origin | None:
    with suppress(OSError), path.open("rb") as file:
        return Origin.read(file.read(HEAD_BYTES))
    return None


def size_without_origin(path: Path) -> int:
    """A crop's is what version 1 wrote for the same photo. 0 if there is no such file."""
    with suppress(OSError), path.open("rb") as file:
        found = _ORIGIN.match(file.read(HEAD_BYTES))
        # The chunk starts after the header, and a checksum of 4 bytes follows its text.
        return path.stat().st_size - (found.end() + 4 - _PNG_HEADER_BYTES if found else 0)
    return 0


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def digest(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data) - 2**63


def file_digest(file: bytes) -> int:
    if origin := Origin.read(file):
        return origin.photo
    return digest(file) if file else UNREADABLE


def picture_digest(pixels: Pixels) -> int:
    return digest(np.ascontiguousarray(pixels).data)


def first_alike(*keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each position, the first at which every key is the same. The last key is digests, and
    an unreadable file is like no other."""
    order = np.lexsort(keys)  # it is stable, so each run starts with its first position
    starts = keys[-1][order] == UNREADABLE
    starts[:1] = True
    for key in keys:
        starts[1:] |= np.diff(key[order]) != 0
    first = np.empty_like(order)
    first[order] = order[starts][np.cumsum(starts) - 1]
    return first


def joined(files: Digests, pictures: Digests | None) -> Digests:
    """One of the `pictures` for all photos that a chain of equal files and pictures links, as a
    photo is linked to its crop and to that crop saved again. Without them, the `files`."""
    if pictures is None:
        return files
    links = first_alike(files), first_alike(pictures)
    first = np.arange(len(files))
    while True:
        before = first.copy()
        for link in links:
            np.minimum.at(first, link, first.copy())
            first = first[link]
        if (first == before).all():
            return pictures[first]
