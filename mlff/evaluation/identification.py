"""Searching a gallery in which only some of the people are enrolled."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..data.faces import Indices
from ..text import percentages
from .metrics import Scores, measurable_rates
from .protocol import Inputs, Protocol

PROBES_AT_ONCE = 1024


class Identification(Protocol):
    gallery: int
    probes: int
    strangers: int
    rank: dict[str, float]
    # The share of probes that have rank 1, and score above the threshold at which the given share
    # of strangers would raise an alarm.
    dir_at_far: dict[str, float]

    @classmethod
    def of(cls, templates: Tensor, labels: Indices) -> Self:
        """Every second person with several photos is enrolled by the first; the rest are probes."""
        people, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
        enrolled, entries = people[counts > 1][::2], firsts[counts > 1][::2]
        own = torch.from_numpy(np.searchsorted(enrolled, labels).clip(max=len(enrolled) - 1))
        best, ranks = _search(templates, templates[entries.tolist()], own)
        mated = np.isin(labels, enrolled)
        alarms = np.sort(best[~mated])[::-1]
        mated[entries] = False
        best, ranks = best[mated], ranks[mated]
        return cls(
            gallery=len(entries),
            probes=len(best),
            strangers=len(alarms),
            rank={str(k): float(np.mean(ranks <= k)) for k in (1, 5, 10)},
            dir_at_far={
                f"{x:g}": float(np.mean((ranks == 1) & (best > alarms[int(x * len(alarms))])))
                for x in measurable_rates(len(alarms))
            },
        )

    @classmethod
    def measure(cls, inputs: Inputs) -> Self | None:
        if (strangers := inputs.strangers) is None:
            return None
        return cls.of(inputs.model.templates(strangers.features), strangers.faces.labels)

    def lines(self) -> list[str]:
        figures = {f"rank {k}": x for k, x in self.rank.items()}
        for rate, x in self.dir_at_far.items():
            figures[f"detected and identified at {rate} false alarms"] = x
        sizes = f"{self.gallery} enrolled, {self.probes} probes, {self.strangers} strangers"
        return [f"Open-set identification, with {sizes}:", *percentages(figures)]


def _search(probes: Tensor, gallery: Tensor, own: Tensor) -> tuple[Scores, Indices]:
    """Each probe's best score, and the place from 1 of its `own` entry. A tie counts against it."""
    best, ranks = [], []
    for part, columns in zip(probes.split(PROBES_AT_ONCE), own.split(PROBES_AT_ONCE), strict=True):
        scores = (part @ gallery.T).cpu()
        best.append(scores.amax(1))
        ranks.append((scores >= scores.gather(1, columns[:, None])).sum(1))
    return torch.cat(best).numpy(), torch.cat(ranks).numpy()
