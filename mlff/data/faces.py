"""Labelled photos, wherever they are stored."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError
from .images import Pixels, read_image

Indices = NDArray[np.int64]
MOST_HELD_OUT = 5000


class Store(Protocol):
    """Numbered photos."""

    def read(self, item: int) -> Pixels: ...

    def name(self, item: int) -> str:
        """What messages call it."""

    def key(self, item: int) -> str:
        """What tells this photo from the person's others, and survives moving the data."""


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]

    def read(self, item: int) -> Pixels:
        return read_image(self.paths[item])

    def name(self, item: int) -> str:
        return str(self.paths[item])

    def key(self, item: int) -> str:
        path = self.paths[item]
        return f"{path.name}/{path.stat().st_size if path.exists() else 0}"


@dataclass(frozen=True)
class Arrays:
    pixels: Pixels  # [N, H, W, 3]

    def read(self, item: int) -> Pixels:
        return self.pixels[item]

    def name(self, item: int) -> str:
        return f"image {item}"

    def key(self, item: int) -> str:
        return str(item)


@dataclass(frozen=True)
class Photo:
    """One that has not been read yet."""

    store: Store
    item: int

    def read(self) -> Pixels:
        return self.store.read(self.item)

    def __str__(self) -> str:
        return self.store.name(self.item)


@dataclass(frozen=True)
class Faces:
    """Photo i is `store`'s item `items[i]`, and shows `people[labels[i]]`."""

    store: Store
    items: Indices
    labels: Indices
    people: list[str]
    aligned: bool = False  # known to be five-point crops

    @classmethod
    def named(cls, store: Store, names: Sequence[object] | Indices, aligned: bool = False) -> Self:
        """All of a store, from each item's person."""
        people, labels = np.unique(np.asarray(names), return_inverse=True)
        return cls(store, np.arange(len(labels)), labels, list(map(str, people)), aligned)

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int) -> Pixels:
        return self.store.read(int(self.items[index]))

    def take(self, chosen: Indices | NDArray[np.bool_]) -> Self:
        """Some of the photos, with the same numbering of people."""
        return replace(self, items=self.items[chosen], labels=self.labels[chosen])

    def compact(self) -> Self:
        """Without the people who have no photo."""
        present, labels = np.unique(self.labels, return_inverse=True)
        return replace(self, labels=labels, people=[self.people[label] for label in present])

    def shows(self, names: Collection[str]) -> NDArray[np.bool_]:
        wanted = set(names)
        return np.array([person in wanted for person in self.people], bool)[self.labels]

    def fingerprints(self) -> Indices:
        """A hash of each photo's person and key. It holds nothing of the picture."""
        keys = (
            f"{self.people[label]}/{self.store.key(item)}".encode(errors="surrogateescape")
            for item, label in zip(self.items.tolist(), self.labels.tolist(), strict=True)
        )
        hashes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
        return np.frombuffer(hashes, "<i8").copy()

    def shuffled_places(self, rng: np.random.Generator) -> Indices:
        """Each photo's place, from 0, in a random order of its person's photos."""
        order = np.lexsort((rng.random(len(self)), self.labels))
        places, labels = np.empty_like(order), self.labels[order]
        places[order] = np.arange(len(self)) - np.searchsorted(labels, labels)
        return places

    def photos(self) -> Iterator[Photo]:
        return (Photo(self.store, item) for item in self.items.tolist())

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """Holds out `share` of each person's photos, rounded down, and MOST_HELD_OUT at most."""
        if not 0 <= share < 1:
            raise MlffError(f"holdout: got {share}, expected at least 0 and less than 1")
        rng = np.random.default_rng(seed)
        counts, places = np.bincount(self.labels), self.shuffled_places(rng)
        # The small term keeps 0.29 × 100 from rounding down to 28.
        quota = np.minimum((counts * share + 1e-9).astype(int), counts - 1)
        held = np.zeros(len(self), bool)
        held[rng.permutation(np.flatnonzero(places < quota[self.labels]))[:MOST_HELD_OUT]] = True
        return self.take(~held), self.take(held)
