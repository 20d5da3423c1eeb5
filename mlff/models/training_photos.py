"""What a model keeps of the photos that it was trained on, so as to know them again."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data.content import UNREADABLE, Digests
from ..data.faces import Faces, Indices

# "content": by digest. "foreign crops": the same, but they were crops that another tool cut, from
# photos that cannot be recognised. "name": by `name_digests`, in a model of format version 1.
KnownBy = Literal["content", "foreign crops", "name"]


def name_digests(faces: Faces) -> Digests:
    """Format version 1's hash of each photo's person, file name and size."""
    keys = (
        f"{faces.people[label]}/{faces.store.key(item)}".encode(errors="surrogateescape")
        for item, label in zip(faces.items.tolist(), faces.labels.tolist(), strict=True)
    )
    hashes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(hashes, "<i8").copy()


@dataclass(frozen=True)
class PhotoIndex:
    """Finds the class that a digest was trained as."""

    digests: Digests  # sorted
    classes: Indices

    @classmethod
    def of(cls, digests: Digests, classes: Indices) -> "PhotoIndex":
        order = np.argsort(digests, kind="stable")
        order = order[digests[order] != UNREADABLE]
        return cls(digests[order], classes[order])

    def find(self, digests: Digests) -> Indices:
        """-1 for one that was not."""
        if not len(self.digests):
            return np.full(len(digests), -1)
        places = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        return np.where(self.digests[places] == digests, self.classes[places], -1)
