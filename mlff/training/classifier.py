"""One process's share of the class weights, and Partial FC's sampling of them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..data.faces import Indices
from ..devices import send
from ..errors import MlffError
from .cluster import Cluster
from .optimizers import adam_state, adamw


def sample_classes(own: Indices, size: int, count: int, rng: np.random.Generator) -> Indices:
    """`own`, which is sorted, then other classes below `size` at random, `count` in all."""
    others = rng.choice(size - len(own), count - len(own), replace=False, shuffle=False)
    return np.concatenate(
        [own, others + np.searchsorted(own - np.arange(len(own)), others, "right")]
    )


class Classifier:
    def __init__(
        self, classes: int, dim: int, share: float, weight_decay: float, cluster: Cluster
    ) -> None:
        self.classes = classes
        self.share = share
        self.weight_decay = weight_decay
        self.cluster = cluster
        if not cluster.shard(classes, cluster.size - 1):
            raise MlffError(
                f"{classes} people cannot be shared by {cluster.size} processes; use fewer"
            )
        self.weight = torch.empty(len(cluster.shard(classes)), dim, device=cluster.device).normal_(
            std=0.01
        )
        self.state = adam_state(self.weight)

    @contextmanager
    def for_step(
        self, labels: Indices, rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Indices, torch.optim.Optimizer]]:
        """Yields the weights to use, the batch's labels in their numbering, and their optimiser.

        Only the sampled rows are read, given a gradient and updated.
        """
        whole = {"weight": self.weight, **self.state}
        part, rows = dict(whole), None
        if self.share < 1:
            chosen, labels = self._sample(labels, rng)
            rows = send(torch.from_numpy(chosen), self.weight.device)
            part = {name: x[rows] if x.ndim else x for name, x in whole.items()}
        weight = part["weight"].detach().requires_grad_()
        optimizer = adamw([weight], self.weight_decay)
        optimizer.state[weight] = {name: part[name] for name in self.state}
        yield weight, labels, optimizer
        weight.grad = None
        for name, x in whole.items():
            if rows is not None and x.ndim:
                x[rows] = part[name]

    def used_by_rank(self, labels: Indices) -> list[int]:
        """How many classes each process's weights have in the step with this batch."""
        return [count for _, _, count in self._shards(labels)]

    def _shards(self, labels: Indices) -> Iterator[tuple[range, Indices, int]]:
        """Each shard, the batch's classes in it, and the size of its sample."""
        present = np.unique(labels)
        for rank in range(self.cluster.size):
            shard = self.cluster.shard(self.classes, rank)
            own = present[(present >= shard.start) & (present < shard.stop)]
            yield shard, own, max(len(own), math.ceil(self.share * len(shard)))

    def _sample(self, labels: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """Each shard's sample starts with the batch's classes, so any process can number them."""
        renumbered, start = labels.copy(), 0
        for rank, (shard, own, count) in enumerate(self._shards(labels)):
            here = np.isin(labels, own)
            renumbered[here] = start + np.searchsorted(own, labels[here])
            start += count
            if rank == self.cluster.rank:
                chosen = sample_classes(own - shard.start, len(shard), count, rng)
        return chosen, renumbered
