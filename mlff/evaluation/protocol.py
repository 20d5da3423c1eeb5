"""What a protocol is, and what it gets to measure."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from ..data.faces import Faces, Indices
from ..data.pairs import Pairs
from ..files import StrPath
from ..models.embedder import Embedder, Failures
from ..results import Result
from .error_files import ErrorFiles


@dataclass(frozen=True)
class KnownPeople:
    """New photos of the people that the model was trained on."""

    faces: Faces  # the whole data set
    classes: Indices  # the model's class for each of its photos, or -1
    tested: Indices  # the photos to test
    features: Tensor  # of those
    failures: Failures  # by position in `faces`
    overlap: str


@dataclass(frozen=True)
class Strangers:
    """Photos of at least two other people, one of whom has several."""

    faces: Faces
    features: Tensor
    overlap: str


@dataclass(frozen=True)
class ScannedPairs:
    pairs: Pairs
    features: Tensor  # of the images that are not among the failures
    failures: Failures
    overlap: str


@dataclass(frozen=True)
class Inputs:
    """A data set after the model has embedded it. A part is None if the data has none."""

    model: Embedder
    unusable_images: int
    known: KnownPeople | None = None
    strangers: Strangers | None = None
    pairs: ScannedPairs | None = None  # the listed ones, or else drawn from the strangers
    plots: StrPath | None = None  # the folder for them
    error_files: ErrorFiles | None = None


class Protocol(Result):
    """A way of measuring a model. A subclass's fields are its figures."""

    @classmethod
    def measure(cls, inputs: Inputs) -> Self | None:
        """None if the inputs lack what it needs."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """What `mlff eval` prints."""
        raise NotImplementedError
