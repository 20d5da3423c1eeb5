"""What a run of ours that is fine-tuned had been trained on. The new model has seen that too."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from ..data.content import Digests
from ..data.faces import Indices
from ..data.names import are_numbers, name_key
from ..models.model import FaceModel
from ..models.storage import names_of, names_tensor, open_tensors, save_tensors

KIND = "ancestry"


@dataclass(frozen=True)
class Ancestry:
    people: list[str]
    photos: Digests
    classes: Indices  # each photo's place among the people
    complete: bool  # nothing else was trained on, as far back as the first weights

    @classmethod
    def of(cls, source: FaceModel) -> Self:
        people, none = source.everyone_trained_on, np.zeros(0, np.int64)
        if source.photo_classes is None:  # format version 1 knows only its photos' names
            return cls(people, none, none, False)
        complete = not source.pretrained and not are_numbers(source.people)
        return cls(people, source.photos, source.photo_classes, complete)

    def save(self, path: Path) -> None:
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in ("photos", "classes")}
        tensors["people"] = names_tensor(self.people)
        save_tensors(path, KIND, {"complete": self.complete}, tensors)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        if not path.exists():
            return None
        with open_tensors(path, KIND) as stored:
            photos, classes = (stored.tensors[x].numpy().copy() for x in ("photos", "classes"))
            return cls(names_of(stored.tensors["people"]), photos, classes, stored.info["complete"])

    def pass_on(self, model: FaceModel) -> None:
        """People whom the model has no class for are numbered after its own."""
        assert model.photo_classes is not None
        named = () if are_numbers(model.people) else enumerate(model.people)
        own = {name_key(name): number for number, name in named}
        numbers = np.array([own.get(name_key(name), -1) for name in self.people], np.int64)
        model.earlier_people = [x for x, n in zip(self.people, numbers, strict=True) if n < 0]
        numbers[numbers < 0] = len(model.people) + np.arange(len(model.earlier_people))
        model.photos = np.concatenate([model.photos, self.photos])
        model.photo_classes = np.concatenate([model.photo_classes, numbers[self.classes]])
        model.pretrained = not self.complete
