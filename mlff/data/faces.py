"""Labelled photos, wherever they are stored."""

import logging
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import MlffError
from .content import (
    UNREADABLE,
    Digests,
    file_digest,
    first_alike,
    picture_digest,
    size_without_origin,
)
from .images import Pixels, read_image
from .names import Roster, tidy_name

log = logging.getLogger(__name__)

Indices = NDArray[np.int64]
MAX_HELD_OUT = 5000


class Store(Protocol):
    """Numbered photos."""

    def read(self, item: int) -> Pixels: ...

    def name(self, item: int) -> str:
        """What messages call it."""

    def digests(self, items: Indices) -> Digests:
        """Of the photos' content, without decoding any."""

    def key(self, item: int) -> str:
        """What files of format version 1 know the photo by, beside its person's name."""


def digest_of_path(path: Path) -> int:
    try:
        return file_digest(path.read_bytes())
    except OSError:  # whoever decodes it will name it
        return UNREADABLE


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]

    def read(self, item: int) -> Pixels:
        return read_image(self.paths[item])

    def name(self, item: int) -> str:
        return str(self.paths[item])

    def digests(self, items: Indices) -> Digests:
        def some(chunk: Indices) -> list[int]:
            return [digest_of_path(self.paths[item]) for item in chunk.tolist()]

        # Threads hide a slow disk's delays. On a few cached files they would only take turns.
        with ThreadPoolExecutor() as pool:
            chunks = pool.map(some, np.array_split(items, len(items) // 20_000 + 1))
            return np.fromiter(chain.from_iterable(chunks), np.int64, len(items))

    def key(self, item: int) -> str:
        path = self.paths[item]
        return f"{path.name}/{size_without_origin(path)}"


@dataclass(frozen=True)
class Arrays:
    pixels: Pixels  # [N, H, W, 3]

    def read(self, item: int) -> Pixels:
        return self.pixels[item]

    def name(self, item: int) -> str:
        return f"image {item}"

    def digests(self, items: Indices) -> Digests:
        return np.array([picture_digest(self.pixels[item]) for item in items], np.int64)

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
    aligned: bool = False  # from RecordIO or `mlff align`, and so meant to be five-point crops
    item_groups: Sequence[str] | None = None  # for each of the store's items, if a list gives any

    @classmethod
    def named(cls, store: Store, names: Sequence[Any] | Indices, aligned: bool = False) -> Self:
        """All of a store, from each item's person."""
        if isinstance(names, np.ndarray):
            distinct, labels = np.unique(names, return_inverse=True)
            people = distinct.tolist()
        else:  # an array of strings would give every name the room of the longest
            people = sorted(set(names))
            number = {name: label for label, name in enumerate(people)}
            labels = np.array([number[name] for name in names], np.int64)
        return cls(store, np.arange(len(labels)), labels, list(map(str, people)), aligned)

    @property
    def marked(self) -> bool:
        """Whether they are files in a folder that `mlff align` wrote, where people can also drop
        whole photos."""
        return self.aligned and isinstance(self.store, Files)

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int) -> Pixels:
        return self.store.read(int(self.items[index]))

    def name(self, index: int) -> str:
        return self.store.name(int(self.items[index]))

    def groups(self) -> list[str] | None:
        """Each photo's group, which is empty for a photo that has none."""
        groups = self.item_groups
        return None if groups is None else [groups[item] for item in self.items.tolist()]

    def photos(self) -> Iterator[Photo]:
        return (Photo(self.store, item) for item in self.items.tolist())

    def digests(self) -> Digests:
        """It reads every file, so call it once."""
        return self.store.digests(self.items)

    def take(self, chosen: Indices | NDArray[np.bool_]) -> Self:
        """Some of the photos, with the same numbering of people."""
        return replace(self, items=self.items[chosen], labels=self.labels[chosen])

    def compact(self) -> Self:
        """Without the people who have no photo."""
        present, labels = np.unique(self.labels, return_inverse=True)
        return replace(self, labels=labels, people=[self.people[label] for label in present])

    def is_of(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Whether each photo is of one of these people."""
        wanted = set(names)
        return np.array([person in wanted for person in self.people], bool)[self.labels]

    def merge_spellings(self) -> Self:
        """With one label for each person, however many ways their name is spelled."""
        roster, numbers, renumbered = Roster(self.people), {}, []  # type: ignore[var-annotated]
        for name in self.people:
            if (person := roster[name]) != name:
                log.warning("Taking %a and %a for one person.", person, name)
            renumbered.append(numbers.setdefault(person, len(numbers)))
        labels = np.array(renumbered, np.int64)[self.labels]
        return replace(self, labels=labels, people=list(map(tidy_name, numbers)))

    def shuffled_places(self, rng: np.random.Generator) -> Indices:
        """Each photo's place, from 0, in a random order of its person's photos."""
        order = np.lexsort((rng.random(len(self)), self.labels))
        places, labels = np.empty_like(order), self.labels[order]
        places[order] = np.arange(len(self)) - np.searchsorted(labels, labels)
        return places

    def held_out(self, share: float, seed: int, digests: Digests | None) -> NDArray[np.bool_]:
        """Whether each photo is among `share` of its person's, rounded down, and MAX_HELD_OUT at
        most in all. Photos with equal `digests` count once, and are on the same side."""
        if not 0 <= share < 1:
            raise MlffError(f"holdout: got {share}, expected at least 0 and less than 1")
        if digests is not None:
            distinct, original = np.unique(first_alike(self.labels, digests), return_inverse=True)
            held = self.take(distinct).held_out(share, seed, None)[original]
            # A photo that is filed under several people cannot test any of them.
            group = first_alike(digests)
            return held & ~np.isin(group, group[self.labels != self.labels[group]])
        rng = np.random.default_rng(seed)
        counts, places = np.bincount(self.labels), self.shuffled_places(rng)
        # The small term keeps 0.29 × 100 from rounding down to 28.
        quota = np.minimum((counts * share + 1e-9).astype(int), counts - 1)
        held = np.zeros(len(self), bool)
        held[rng.permutation(np.flatnonzero(places < quota[self.labels]))[:MAX_HELD_OUT]] = True
        return held

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """The photos to train on, and those that are `held_out`."""
        held = self.held_out(share, seed, self.digests())
        return self.take(~held), self.take(held)

    def find_copies(self, digests: Digests, outcome: str) -> NDArray[np.bool_]:
        """Whether each photo repeats an earlier one. A message counts them, with the `outcome`."""
        first = first_alike(digests)
        copies = first != np.arange(len(self))
        misfiled = self.labels != self.labels[first]
        for chosen, what in (
            (copies & ~misfiled, "copies of other photos"),
            (misfiled, "copies of photos that are filed under another person"),
        ):
            if chosen.any():
                index = int(chosen.argmax())
                example = self.name(index), self.name(first[index])
                log.warning(
                    "%d photos are %s, as %s is of %s; %s.", chosen.sum(), what, *example, outcome
                )
        return copies
