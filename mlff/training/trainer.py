"""One training step, for any method and any number of processes."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..data.faces import Indices
from ..devices import send
from ..errors import MlffError
from ..models.storage import prefixed
from .classifier import Classifier
from .cluster import Cluster
from .objective import IGNORED, Objective, Sizes
from .optimizers import NetworkOptimizers, schedule
from .recipe import AUGMENTATION
from .settings import Resolved
from .starting import Source


def seed_from(*numbers: int) -> np.random.Generator:
    """Seeds PyTorch, and returns a NumPy generator. All randomness follows from the seed and the
    step, so those two are all the random state that a checkpoint needs."""
    rng = np.random.default_rng(numbers)
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


class Trainer:
    """`labels` are the training photos', and `frozen_head` and `weights` are as in `Objective`."""

    def __init__(
        self,
        settings: Resolved,
        labels: Indices,
        cluster: Cluster,
        frozen_head: bool | None = None,
        weights: Source | None = None,
    ) -> None:
        self.settings, self.labels, self.cluster = settings, labels, cluster
        self.batch_size = min(settings.batch_size, len(labels))
        self.steps_per_epoch = len(labels) // self.batch_size  # the rest differ from epoch to epoch
        self.steps = settings.epochs * self.steps_per_epoch
        if self.batch_size < 2 * cluster.size * settings.accumulate:
            raise MlffError(
                f"a batch of {self.batch_size} is too small for {cluster.size} processes × "
                f"{settings.accumulate} passes: each needs two photos"
            )
        classes = int(labels.max()) + 1
        seed_from(settings.seed, 0)
        self.objective = Objective(settings, classes, cluster.group, frozen_head, weights)
        self.objective.to(cluster.device)
        self.network = self.objective.network
        seed_from(settings.seed, 1, cluster.rank)
        dim = self.network.architecture.dim
        self.classifier = Classifier(
            classes, dim, settings.class_share, settings.weight_decay, cluster
        )
        self.optimizers = NetworkOptimizers(
            self.objective, settings.weight_decay, self.objective.reused, settings.pretrained_rate
        )
        self.dtype = getattr(torch, settings.precision)
        self.scaler = torch.amp.GradScaler(cluster.device.type, enabled=self.dtype is torch.float16)
        self._parallel = None
        if cluster.group and self.optimizers.all:
            # It regroups the gradients after its first step, unless it is looking for unused ones.
            # With three processes that changes the order of a sum, and so a resumed run's bits.
            regroups = cluster.size <= 2 or cluster.device.type != "cpu"
            self._parallel = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=not regroups
            )
        self._order = -1, np.arange(0)

    def batch(self, step: int) -> Indices:
        """The photos of a step, over all processes."""
        epoch, place = divmod(step, self.steps_per_epoch)
        if self._order[0] != epoch:
            rng = np.random.default_rng((self.settings.seed, 2, epoch))
            self._order = epoch, rng.permutation(len(self.labels))
        return self._order[1][place * self.batch_size :][: self.batch_size]

    def validation_steps(self) -> set[int]:
        """The ends of evenly spaced epochs, and of the last."""
        epochs, count = self.settings.epochs, self.settings.validations
        return {
            -(-epochs * x // count) * self.steps_per_epoch for x in range(1, min(count, 10_000) + 1)
        } | {self.steps}

    def learning_rate(self, step: int) -> float:
        return self.settings.learning_rate * schedule(step, self.steps)

    def step(self, step: int, pixels: Tensor, readable: Tensor) -> Tensor:
        """Trains on this process's part of `batch(step)`; returns its part of the mean loss."""
        settings, device, passes = self.settings, self.cluster.device, self.settings.accumulate
        rng = seed_from(settings.seed, 3, step, self.cluster.rank)
        people = self.labels[self.batch(step)]
        pixels = send(pixels, device)
        if settings.augment:
            pixels = AUGMENTATION(pixels)
        total = torch.zeros((), device=device)
        with self.classifier.for_step(people, rng) as (weight, labels, class_optimizer):
            inputs = (
                pixels,
                torch.from_numpy(self.cluster.own_part(labels)).where(readable, IGNORED),
                torch.from_numpy(self.cluster.own_part(people)),
            )
            parts = (send(x, device).tensor_split(passes) for x in inputs)
            for index, part in enumerate(zip(*parts, strict=True)):
                sizes = self._process_sizes(people, index)
                total += self._differentiate(weight, *part, sizes=sizes, last=index + 1 == passes)
            self._update([*self.optimizers.all, class_optimizer], weight, self.learning_rate(step))
        return total

    def _process_sizes(self, people: Indices, index: int) -> Sizes | None:
        """Each process's photos and classes in a pass. Exchanging them would make a GPU wait."""
        if self.cluster.group is None:
            return None
        batches = np.array_split(people, self.cluster.size)
        photos = (len(np.array_split(x, self.settings.accumulate)[index]) for x in batches)
        return list(zip(photos, self.classifier.used_by_rank(people), strict=True))

    def _differentiate(
        self, weight: Tensor, pixels: Tensor, *targets: Tensor, sizes: Sizes | None, last: bool
    ) -> Tensor:
        """One pass. The processes exchange gradients only in the last."""
        objective, half = self._parallel or self.objective, self.dtype is not torch.float32
        with self._parallel.no_sync() if self._parallel and not last else nullcontext():
            with torch.autocast(self.cluster.device.type, self.dtype, enabled=half):
                loss = objective(pixels, weight, *targets, sizes) / self.batch_size
            # Gradients are averaged over the processes, and their losses are to be added.
            self.scaler.scale(loss * self.cluster.size).backward()
        return loss.detach()

    def _update(self, optimizers: list[torch.optim.Optimizer], weight: Tensor, rate: float) -> None:
        self.optimizers.take_gradients()
        if self.scaler.is_enabled() and self.cluster.group:
            # Every process must see an overflow in any shard, or their scales would part.
            assert weight.grad is not None
            weight.grad[0, 0] += self.cluster.sum(weight.grad.sum() * 0)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("share", 1)
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def replicated_state(self) -> dict[str, Tensor]:
        """The live tensors that every process has, alike but for its `local_state`."""
        state = dict(self.objective.state_dict())
        for name, slots in self.optimizers.state.items():
            state |= prefixed(f"optimizer.{name}", slots)
        return state | {"classes.step": self.classifier.state["step"]}

    def local_state(self) -> dict[str, Tensor]:
        """BatchNorm's statistics, which each process takes from its own photos."""
        buffers = dict(self.objective.named_buffers())
        return {name: x for name, x in self.objective.state_dict().items() if name in buffers}

    def sharded_state(self) -> dict[str, Tensor]:
        """The tensors with a row for each of this process's classes."""
        state = {"weight": self.classifier.weight, **self.classifier.state}
        return prefixed("classes", {name: x for name, x in state.items() if x.ndim})
