"""Decodes a data set for training: into memory if it fits, otherwise a batch at a time."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..errors import ImageError, MlffError, NoFaceError
from .content import Digests, picture_digest
from .faces import Faces, Indices
from .images import Pixels, resize
from .threads import map_batches

log = logging.getLogger(__name__)

CACHE_BYTES = 2 << 30
CAN_FORK = sys.platform == "linux"  # Windows cannot, and macOS's libraries can crash after it
Align = Callable[[Pixels], Pixels]
Batch = tuple[Tensor, dict[int, str]]  # pixels [B, S, S, 3], and the errors by place in the batch


@dataclass
class _Decoder(Dataset[Batch]):
    faces: Faces
    size: int
    align: Align | None

    def __getitem__(self, indices: Indices) -> Batch:
        pixels, errors = np.full((len(indices), self.size, self.size, 3), 128, np.uint8), {}
        for place, index in enumerate(indices.tolist()):
            try:
                pixels[place] = resize(self._read(index), self.size)
            except ImageError as error:
                errors[place] = str(error)
        return torch.from_numpy(pixels), errors

    def _read(self, index: int) -> Pixels:
        pixels = self.faces.read(index)
        try:
            return self.align(pixels) if self.align else pixels
        except NoFaceError as error:
            raise NoFaceError(f"{self.faces.name(index)}: {error}") from None
        except MlffError as error:
            name = self.faces.name(index)
            raise MlffError(
                f"{name} is among crops but is none, so it needs aligning: {error}"
            ) from None


class Loader:
    """`faces` leaves out the unreadable photos if all were decoded at the start. When streaming
    they turn up later, and get the label -100, which the losses ignore.

    `align` gets each photo as it is read. With `pinned`, batches are in the kind
    of memory that a GPU copies from by itself.
    """

    def __init__(
        self,
        faces: Faces,
        size: int,
        workers: int,
        align: Align | None = None,
        pinned: bool = False,
    ) -> None:
        self.faces, self.size, self.workers = faces, size, workers
        self.align, self.pinned = align, pinned
        self.unreadable: set[str] = set()
        self._cache: Tensor | None = None
        if len(faces) * size * size * 3 > CACHE_BYTES:
            return
        self._cache = torch.empty(len(faces), size, size, 3, dtype=torch.uint8)
        cache, readable = self._cache.numpy(), np.ones(len(faces), bool)
        chunks = np.array_split(np.arange(len(faces)), len(faces) // 256 + 1)
        decode, at_once = _Decoder(faces, size, align).__getitem__, 2 * torch.get_num_threads()
        decoded = map_batches(decode, chunks, at_once, ahead=True)
        for chunk, (pixels, errors) in zip(chunks, chain.from_iterable(decoded), strict=True):
            cache[chunk] = pixels.numpy()
            readable[chunk[list(errors)]] = False
            self._report(errors)
        self._items, self.faces = faces.items, faces.take(readable).compact()

    def _report(self, errors: dict[int, str]) -> None:
        for message in sorted(set(errors.values()) - self.unreadable):
            log.warning("%s", message)
            self.unreadable.add(message)

    def _places(self, faces: Faces) -> Indices:
        order = np.argsort(self._items)
        return order[np.searchsorted(self._items, faces.items, sorter=order)]

    def picture_digests(self) -> Digests | None:
        """Of `self.faces` as the network gets them; None when streaming."""
        if self._cache is None:
            return None
        cache = self._cache.numpy()
        return np.array([picture_digest(cache[x]) for x in self._places(self.faces)], np.int64)

    def batches(self, faces: Faces, batches: Iterable[Indices]) -> Iterator[tuple[Tensor, Tensor]]:
        """(pixels, whether each was readable) for indices into `faces`, a part of `self.faces`."""
        if self._cache is not None:
            places = self._places(faces)
            for batch in batches:
                shape = len(batch), *self._cache.shape[1:]
                pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self.pinned)
                torch.index_select(self._cache, 0, torch.from_numpy(places[batch]), out=pixels)
                yield pixels, torch.ones(len(batch), dtype=torch.bool)
            return
        for pixels, errors in self._stream(_Decoder(faces, self.size, self.align), batches):
            self._report(errors)
            readable = torch.ones(len(pixels), dtype=torch.bool)
            readable[list(errors)] = False
            yield pixels, readable

    def _stream(self, decoder: _Decoder, batches: Iterable[Indices]) -> Iterable[Batch]:
        if self.workers and not CAN_FORK:  # new processes would run the user's script again
            decoded = map_batches(decoder.__getitem__, batches, self.workers + 1, ahead=True)
            return chain.from_iterable(decoded)
        return DataLoader(
            decoder,
            batch_size=None,
            sampler=batches,
            num_workers=self.workers,
            pin_memory=self.pinned,
            worker_init_fn=_leave_process_group,
            # Python 3.14's default would run the user's script again in each worker, and those
            # workers, being another process's children, would outlive a kill.
            multiprocessing_context="fork" if self.workers else None,
        )


def _leave_process_group(_: int) -> None:
    """Ctrl-C and SIGTERM can go to a whole group, but the trainer still needs its loaders."""
    os.setpgrp()
