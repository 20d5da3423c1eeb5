"""The processes of a run, as torchrun started them. Without torchrun there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from ..data.faces import Indices
from ..devices import send
from ..errors import MlffError

# The others wait while the first process writes a large model. If one dies, torchrun ends the rest.
PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    group: dist.ProcessGroup | None = None
    rank: int = 0
    size: int = 1

    def shard(self, total: int, rank: int | None = None) -> range:
        """A process's classes, cut as torch.chunk and DTensor cut them."""
        step, rank = -(-total // self.size), self.rank if rank is None else rank
        return range(min(total, rank * step), min(total, (rank + 1) * step))

    def own_part(self, values: Indices) -> Indices:
        return np.array_split(values, self.size)[self.rank]

    def from_first(self, value: Any) -> Any:
        values = [value]
        if self.group:
            dist.broadcast_object_list(values, 0, self.group, self.device)
        return values[0]

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.group:
            dist.all_reduce(values := send(values, self.device).clone(), group=self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Waits for all at the end of a block. If it fails on one process, it fails on each."""
        try:
            yield
        except (MlffError, OSError):
            self.sum(torch.ones(1))
            raise
        if self.sum(torch.zeros(1)).item():
            raise MlffError("another process of the run failed; see its message")


@contextmanager
def join(device: torch.device) -> Iterator[Cluster]:
    launched = dist.is_torchelastic_launched() or int(os.environ.get("WORLD_SIZE", 1)) > 1
    started_here = launched and not dist.is_initialized()
    if started_here:
        if device.type == "cuda":
            torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        if dist.is_initialized():
            yield Cluster(device, dist.group.WORLD, dist.get_rank(), dist.get_world_size())
        else:
            yield Cluster(device)
    finally:
        if started_here:
            dist.destroy_process_group()
