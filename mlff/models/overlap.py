"""Which of a data set's photos and people a model was trained on."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from ..data.content import UNREADABLE, Digests
from ..data.faces import Faces, Indices
from ..data.names import are_numbers, name_key
from ..faces.survey import has_foreign_crops
from .embedder import Embedder
from .training_photos import PhotoIndex, name_digests

UNKNOWN, UNSEEN_PEOPLE, NEW_PHOTOS = "overlap unknown", "unseen people", "not trained on"


class Overlap:
    """Photos are recognised by their files at once, and by their pictures once those are decoded.
    A person is the model's if one of their photos is, or else if their name is."""

    def __init__(self, model: Embedder, faces: Faces) -> None:
        self.model, self.faces, self.digests = model, faces, faces.digests()
        people = model.everyone_trained_on
        numbers = {name_key(name): i for i, name in reversed(list(enumerate(people)))}
        self._by_name = np.array([numbers.get(name_key(x), -1) for x in faces.people], np.int64)
        self._knows_content = model.photos_known_by != "name"
        if self._knows_content:
            classes = (
                np.zeros_like(model.photos) if model.photo_classes is None else model.photo_classes
            )
            self._index = PhotoIndex.of(model.photos, classes)
        else:  # names find photos that are where they were, and those then give their content
            named = name_digests(faces)
            found = np.isin(named, model.photos) & (self.digests != UNREADABLE)
            self._index = PhotoIndex.of(self.digests[found], self._by_name[faces.labels[found]])
            self._knows_content = bool(np.isin(model.photos, named).all())
        self._trained_as = self._index.find(self.digests)

    def add_pictures(self, indices: Indices, pictures: Digests) -> None:
        """`pictures` are the digests of the photos at `indices`, as the network got them."""
        self._trained_as[indices] = np.maximum(
            self._trained_as[indices], self._index.find(pictures)
        )

    @property
    def trained(self) -> NDArray[np.bool_]:
        """For each photo."""
        return self._trained_as >= 0

    @property
    def numbers_are_ambiguous(self) -> bool:
        """Whether people have numbers that the model's have too, and no photo says if by chance."""
        numbered = are_numbers(self.faces.people)
        return bool(numbered and (self._by_name >= 0).any() and not self.trained.any())

    def classes(self, trust_numbers: bool = False) -> Indices:
        """The model's class for each photo's person, or -1 for a stranger. Its
        `earlier_people` are numbered after its classes."""
        votes: dict[int, Counter[int]] = defaultdict(Counter)
        pairs = self.faces.labels[self.trained].tolist(), self._trained_as[self.trained].tolist()
        for person, trained_as in zip(*pairs, strict=True):
            votes[person][trained_as] += 1
        by_content = {
            person: max(counts, key=lambda x: (counts[x], x == self._by_name[person]))
            for person, counts in votes.items()
        }
        classes = self._by_name.copy()
        if are_numbers(self.faces.people):
            agreeing = sum(classes[person] == x for person, x in by_content.items())
            if not (2 * agreeing > len(by_content) if by_content else trust_numbers):
                classes[:] = -1
        classes[list(by_content)] = list(by_content.values())
        return classes[self.faces.labels]

    def of_people(self, chosen: NDArray[np.bool_] | Indices) -> str:
        """Whether a result on the `chosen` photos is one on unseen people."""
        people = self.faces.labels[chosen]
        if seen := len(np.unique(people[self.classes()[chosen] >= 0])):
            return f"trained on {seen} of these {len(np.unique(people))} people"
        nameless = are_numbers(self.faces.people) or are_numbers(self.model.people)
        unsure = nameless or self.model.pretrained or not self._knows_content
        return UNKNOWN if unsure else UNSEEN_PEOPLE

    def of_photos(self) -> str:
        """Whether the photos that were not recognised are surely new to the model."""
        if self.model.photos_known_by == "foreign crops" and not self.trained.any():
            return NEW_PHOTOS if has_foreign_crops(self.faces) else UNKNOWN
        return NEW_PHOTOS if self._knows_content else UNKNOWN
