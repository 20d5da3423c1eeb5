"""Decodes a data set for training: into memory if it fits, otherwise a batch at a time."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..errors import ImageError
from .faces import Faces, Indices
from .images import resize
from .threads import map_batches

log = logging.getLogger(__name__)

CACHE_BYTES = 2 << 30
Batch = tuple[Tensor, dict[int, str]]  # pixels [B, S, S, 3], and the errors by place in the batch


@dataclass
class _Decoder(Dataset[Batch]):
    faces: Faces
    size: int

    def __getitem__(self, indices: Indices) -> Batch:
        pixels, errors = np.full((len(indices), self.size, self.size, 3), 128, np.uint8), {}
        for place, index in enumerate(indices.tolist()):
            try:
                pixels[place] = resize(self.faces.read(index), self.size)
            except ImageError as error:
                errors[place] = str(error)
        return torch.from_numpy(pixels), errors


class Loader:
    """`faces` leaves out the unreadable photos if all were decoded at the start. When streaming
    they turn up later, and get the label -100, which the losses ignore."""

    def __init__(self, faces: Faces, size: int, workers: int) -> None:
        self.faces, self.size, self.workers = faces, size, workers
        self.unreadable: set[str] = set()
        self._cache: Tensor | None = None
        if len(faces) * size * size * 3 > CACHE_BYTES:
            return
        self._cache = torch.empty(len(faces), size, size, 3, dtype=torch.uint8)
        readable = np.ones(len(faces), bool)
        chunks = np.array_split(np.arange(len(faces)), len(faces) // 256 + 1)
        decode, at_once = _Decoder(faces, size).__getitem__, 2 * torch.get_num_threads()
        decoded = map_batches(decode, chunks, at_once, ahead=True)
        for chunk, (pixels, errors) in zip(chunks, chain.from_iterable(decoded), strict=True):
            self._cache[chunk] = pixels
            readable[chunk[list(errors)]] = False
            self._report(errors)
        self._items, self.faces = faces.items, faces.take(readable).compact()

    def _report(self, errors: dict[int, str]) -> None:
        for message in sorted(set(errors.values()) - self.unreadable):
            log.warning("%s", message)
            self.unreadable.add(message)

    def batches(self, faces: Faces, batches: Iterable[Indices]) -> Iterator[tuple[Tensor, Tensor]]:
        """(pixels, whether each was readable) for indices into `faces`, a part of `self.faces`."""
        if self._cache is not None:
            order = np.argsort(self._items)
            places = order[np.searchsorted(self._items, faces.items, sorter=order)]
            for batch in batches:
                yield self._cache[places[batch]], torch.ones(len(batch), dtype=torch.bool)
            return
        for pixels, errors in DataLoader(
            _Decoder(faces, self.size),
            batch_size=None,
            sampler=batches,
            num_workers=self.workers,
            pin_memory=torch.cuda.is_available(),
            worker_init_fn=_leave_process_group,
        ):
            self._report(errors)
            readable = torch.ones(len(pixels), dtype=torch.bool)
            readable[list(errors)] = False
            yield pixels, readable


def _leave_process_group(_: int) -> None:
    """Ctrl-C and SIGTERM can go to a whole group, but the trainer still needs its loaders."""
    os.setpgrp()
