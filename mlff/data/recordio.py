"""InsightFace's RecordIO data sets, read without MXNet. docs/formats.md gives the layout."""

import logging
import mmap
import struct
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np

from ..errors import ImageError, MlffError
from ..files import open_text
from .content import Digests, file_digest
from .faces import Faces, Indices
from .images import Pixels, read_image

log = logging.getLogger(__name__)

MAGIC = struct.pack("<I", 0xCED7230A)
FRAME, HEADER = struct.Struct("<4sI"), struct.Struct("<IfQQ")
WHOLE, FIRST, MIDDLE, LAST = range(4)
LARGEST_RECORD = 1 << 26


class Records:
    def __init__(self, path: Path, offsets: Indices, digests: Digests) -> None:
        self.path, self.offsets, self._digests = path, offsets, digests

    def __reduce__(self) -> tuple[type, tuple[Path, Indices, Digests]]:
        return Records, (self.path, self.offsets, self._digests)  # a copy maps the file again

    @cached_property
    def _data(self) -> mmap.mmap:
        with self.path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def _name(self, offset: int) -> str:
        return f"{self.path}, record at byte {offset}"

    def record(self, offset: int) -> tuple[float, bytes]:
        """The class, and the encoded image, which is empty in a record that is no photo."""
        parts: list[bytes] = []
        at, flag = offset, FIRST
        try:
            while flag not in (WHOLE, LAST):
                magic, word = FRAME.unpack_from(self._data, at)
                flag, length, at = word >> 29, word & (1 << 29) - 1, at + FRAME.size
                if (
                    magic != MAGIC
                    or at < FRAME.size
                    or flag not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST))
                ):
                    raise ValueError("no record starts here")
                if at + length > min(len(self._data), offset + LARGEST_RECORD):
                    raise ValueError("it is cut short, or longer than 64 MB")
                parts.append(self._data[at : at + length])
                at += length + -length % 4
            payload = MAGIC.join(parts)
            labels, label, *_ = HEADER.unpack_from(payload)
            if labels:
                (label,) = struct.unpack_from("<f", payload, HEADER.size)
            body = payload[HEADER.size + 4 * labels :]
            if 4 * labels > len(payload) or (
                body and not (0 <= label < 2**31 and label.is_integer())
            ):
                raise ValueError("its label is no class number")
        except (ValueError, OverflowError, struct.error) as error:
            raise ImageError(f"{self._name(offset)}: damaged: {error}") from error
        return label, body

    def read(self, item: int) -> Pixels:
        return read_image(self.record(int(self.offsets[item]))[1], name=self.name(item))

    def name(self, item: int) -> str:
        return self._name(int(self.offsets[item]))

    def digests(self, items: Indices) -> Digests:
        return self._digests[items]

    def key(self, item: int) -> str:
        return str(self.offsets[item])


def open_recordio(path: Path) -> Faces:
    """Photos are told from headers by their body: a header's own ranges are inexact past 2²⁴."""
    index = path.with_suffix(".idx")
    try:
        with warnings.catch_warnings(action="ignore"), open_text(index) as lines:
            offsets = np.unique(np.loadtxt(lines, np.int64, usecols=1, ndmin=1))
    except (ValueError, OverflowError) as error:
        raise MlffError(f"{index}: expected lines of a key and an offset: {error}") from error
    labels, digests = np.full(len(offsets), -1), np.zeros_like(offsets)
    records = Records(path, offsets, digests)
    damaged = 0
    for item, offset in enumerate(offsets.tolist()):
        try:
            label, body = records.record(offset)
        except ImageError as error:
            if (damaged := damaged + 1) <= 20:
                log.warning("%s", error)
        else:
            labels[item], digests[item] = label if body else -1, file_digest(body)
    photos = labels >= 0
    if not photos.any() or damaged > photos.sum():
        raise MlffError(f"{path}: found {photos.sum()} photos and {damaged} damaged records")
    if damaged:
        log.warning("%s: left out %d damaged records", path, damaged)
    store = Records(path, offsets[photos], digests[photos])
    return Faces.named(store, labels[photos], aligned=True)
