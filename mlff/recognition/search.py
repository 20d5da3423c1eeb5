"""A gallery's templates in memory, and the exact search for the most similar people."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import mlff_kernels as mk

from ..data.content import Digests
from ..data.faces import Indices
from ..models.embedder import Templates

TEMPLATES_EACH = 8  # that the first, quick search allows each of the best people
BLOCK_SCORES = 1 << 23
Candidates = list[tuple[str, float]]


class Index:
    """It only grows, so one thread may search while another adds."""

    def __init__(self, template_size: int) -> None:
        self.people: list[str] = []
        self.rows: list[list[int]] = []  # of each person's templates
        self.count = self._most_each = 0
        self._numbers: dict[str, int] = {}
        self._templates = np.empty((0, template_size), np.float32)
        self._facts = np.empty(0, [("owner", np.int64), ("photo", np.int64), ("quality", float)])

    @property
    def templates(self) -> Templates:
        return self._templates[: self.count]

    @property
    def owners(self) -> Indices:
        return self._facts["owner"][: self.count]

    @property
    def photos(self) -> Digests:
        return self._facts["photo"][: self.count]

    @property
    def qualities(self) -> NDArray[np.float64]:
        """NaN where it is not known."""
        return self._facts["quality"][: self.count]

    def reserve(self, more: int) -> None:
        """It takes room for as many again, so that adding seldom copies. The system backs that
        room with memory only when it is used."""
        if (needed := self.count + more) > len(self._facts):
            templates = np.empty((2 * needed, self._templates.shape[1]), np.float32)
            templates[: self.count] = self.templates
            self._templates, self._facts = templates, np.resize(self._facts, 2 * needed)

    def add(
        self, key: str, person: str, template: Templates, photo: int | None, quality: float | None
    ) -> None:
        """Templates with equal `key` are one person's."""
        if (number := self._numbers.setdefault(key, len(self.people))) == len(self.people):
            self.people.append(person)
            self.rows.append([])
        self._templates[self.count] = template
        self._facts[self.count] = number, photo or -1, np.nan if quality is None else quality
        self.rows[number].append(self.count)
        self._most_each = max(self._most_each, len(self.rows[number]))
        self.count += 1

    def centre(self, owner: int) -> Templates:
        """The direction of a person's mean template."""
        total = self._templates[self.rows[owner]].sum(0)
        return total / max(float(np.linalg.norm(total)), 1e-12)

    def search(self, queries: Templates, top: int) -> tuple[list[Candidates], Indices]:
        """The `top` best people for each query, each with their best template's similarity; and
        the row of the best template of all."""
        top, templates = min(top, len(self.people)), torch.from_numpy(self.templates)
        count = min(len(templates), (top - 1) * min(self._most_each, TEMPLATES_EACH) + 1)
        with torch.autocast("cpu", enabled=False):
            probes = torch.tensor(np.ascontiguousarray(queries, np.float32))
            scores, places = mk.top_classes(probes, templates, count)
            owners = self.owners[places.numpy()].tolist()
            found = [self._best(*row)[:top] for row in zip(owners, scores.tolist(), strict=True)]
            # Where a few people's templates filled those places, every person is scored.
            if crowded := [row for row, best in enumerate(found) if len(best) < top]:
                best_scores, people = self._by_person(probes[crowded], templates, top)
                for row, *best in zip(crowded, people.tolist(), best_scores.tolist(), strict=True):
                    found[row] = self._best(*best)
        return found, places[:, 0].numpy()

    def _best(self, owners: list[int], falling_scores: list[float]) -> Candidates:
        best: dict[str, float] = {}
        for owner, score in zip(owners, falling_scores, strict=True):
            best.setdefault(self.people[owner], score)
        return list(best.items())

    def _by_person(self, probes: Tensor, templates: Tensor, top: int) -> tuple[Tensor, Tensor]:
        owners = torch.tensor(self.owners[: len(templates)])[:, None]
        lengths = templates.norm(dim=1, keepdim=True).clamp_min_(1e-12)
        parts = []
        for block in mk.reference.normalize(probes).split(max(1, BLOCK_SCORES // self.count)):
            scores = (templates @ block.T).div_(lengths)
            best = scores.new_full((len(self.people), len(block)), -torch.inf)
            best.scatter_reduce_(0, owners.expand_as(scores), scores, "amax")
            parts.append(best.T.topk(top))
        return torch.cat([x.values for x in parts]), torch.cat([x.indices for x in parts])
