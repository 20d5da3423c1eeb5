"""The losses for class weights that are split between processes.

The processes exchange their features, and then a few numbers a row. Logits are never sent.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..checks import check_label_values
from ..loss_options import check_loss_weight
from ..reference import widen
from . import loss_steps
from .layout import dense
from .loss_steps import Inputs, Needs, Options, Targets
from .routes import backend_module

Sizes = Sequence[tuple[int, int]]  # each process's samples and classes


class Shards(NamedTuple):
    group: dist.ProcessGroup
    samples: list[int]
    classes: list[int]

    def own(self, counts: list[int]) -> slice:
        first = sum(counts[: self.group.rank()])
        return slice(first, first + counts[self.group.rank()])

    def gather(self, x: Tensor, counts: list[int] | None = None) -> Tensor:
        """Every process's x, end to end: by default, a row for each sample."""
        counts = counts or self.samples
        if len(x) < max(counts):
            x = torch.cat([x, x.new_zeros(max(counts) - len(x), *x.shape[1:])])
        parts = x.new_empty((len(counts), *x.shape))
        dist.all_gather(list(parts), x.contiguous(), self.group)
        if min(counts) == max(counts):
            return parts.flatten(0, 1)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def reduce(self, x: Tensor | None) -> Tensor | None:
        """This process's samples' part of the sum of every process's x."""
        if x is None:
            return None
        dist.all_reduce(x, group=self.group)
        return x[self.own(self.samples)]


def _exchange_sizes(own: tuple[int, int], group: dist.ProcessGroup, device: torch.device) -> Sizes:
    """Through the host if the group can, so that no GPU has to be waited for."""
    on_host = "cpu:" in dist.get_backend_config(group)
    mine = torch.tensor(own, device="cpu" if on_host else device)
    sizes = [torch.empty_like(mine) for _ in range(group.size())]
    dist.all_gather(sizes, mine, group)
    return [(samples, classes) for samples, classes in torch.stack(sizes).tolist()]


def _check_sizes(sizes: Sizes, own: tuple[int, int], group: dist.ProcessGroup) -> None:
    pairs = isinstance(sizes, (list, tuple)) and all(
        isinstance(pair, (list, tuple)) and [isinstance(x, Integral) for x in pair] == [True, True]
        for pair in sizes
    )
    if not pairs or len(sizes) != group.size() or tuple(sizes[group.rank()]) != own:
        raise ValueError(
            f"process_sizes: got {sizes!r}, expected (samples, classes) for each of "
            f"{group.size()} processes, with {own} for rank {group.rank()}"
        )


def sharded_loss(
    inputs: Inputs, options: Options, group: dist.ProcessGroup, sizes: Sizes | None
) -> Tensor:
    """The loss of this process's samples. `inputs.terms` must be there."""
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"process_group: got {group!r}, expected a ProcessGroup of this process")
    features, center, class_weight, terms, labels, loss_weight = inputs
    own = features.shape[0], class_weight.shape[0]
    if sizes is None:
        sizes = _exchange_sizes(own, group, features.device)
    _check_sizes(sizes, own, group)
    shards = Shards(group, [int(x) for x, _ in sizes], [int(x) for _, x in sizes])
    if loss_weight is not None and loss_weight.shape != (sum(shards.classes),):
        check_loss_weight(loss_weight, len(class_weight), features)
        loss_weight = shards.gather(loss_weight, shards.classes)
    # Each sample carries its process's centre, which so gets the gradient of its own loss.
    center = None if center is None else widen(center).expand(len(features), -1)
    differentiable = widen(features), center, class_weight, terms
    tracks = torch.is_grad_enabled()
    needs = Needs(*(tracks and x is not None and x.requires_grad for x in differentiable))
    return ShardedLoss.apply(*differentiable, labels, loss_weight, options, needs, shards)


class ShardedLoss(torch.autograd.Function):
    """The shard's gradient is that of the mean of the processes' losses, as DistributedDataParallel
    gives for other parameters. Every other gradient is that of this process's own loss."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        center: Tensor | None,
        class_weight: Tensor,
        terms: Tensor,
        labels: Tensor,
        loss_weight: Tensor | None,
        options: Options,
        needs: Needs,
        shards: Shards,
    ) -> Tensor:
        all_labels, classes = shards.gather(labels), shards.own(shards.classes)
        # On every process, so that none is left waiting for one that has raised.
        check_label_values(all_labels, sum(shards.classes), options.ignore_index)
        everyone = Inputs(
            shards.gather(features),
            None if center is None else shards.gather(center),
            class_weight.contiguous(),
            shards.gather(terms),
            all_labels - classes.start,
            None if loss_weight is None else loss_weight[classes].contiguous(),
        )
        own = Inputs(features, center, class_weight, terms, labels, loss_weight)
        results = loss_steps.allocate_results(own, options, needs)

        def score(kernels: Any) -> Tensor:
            summaries, kept = kernels.score(everyone, options, needs)
            loss_steps.leave_kept(results.slopes, kernels, kept)
            return loss_steps.merged(summaries)

        def finish(kernels: Any) -> None:
            kernels.finish(summaries, targets, options, results)

        if everyone.features.numel():
            summaries = loss_steps.run(everyone, options, needs, score)
        else:
            summaries = features.new_zeros(
                1, len(all_labels), own.rows_each, loss_steps.SUMMARY_FIELDS
            )
        summaries = shards.gather(summaries, [1] * len(shards.samples))
        summaries = summaries[:, shards.own(shards.samples)].contiguous()
        targets = Targets(
            labels.contiguous(), dense(terms), dense(loss_weight), sum(shards.classes), own.levels
        )
        if features.numel():
            loss_steps.run(everyone, options, needs, finish)
        else:
            finish(backend_module(loss_steps.OPERATOR.name, "torch"))
        ctx.save_for_backward(results.slopes, results.term_slopes, *everyone)
        ctx.options, ctx.needs, ctx.shards = options, needs, shards
        return results.loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a loss with a process_group has no second derivative, and takes no create_graph"
            )
        [grad] = grads
        slopes, term_slopes, *saved = ctx.saved_tensors
        everyone, shards, size = Inputs(*saved), ctx.shards, ctx.shards.group.size()
        found: Sequence[Tensor | None]
        if everyone.features.numel():
            upstream = shards.gather((grad / size).expand(len(slopes)))
            found = loss_steps.gradients(
                everyone, ctx.options, ctx.needs, slopes, shards.gather(slopes), upstream
            )
        else:
            differentiable = everyone.features, everyone.center, everyone.class_weight
            found = [None if x is None else torch.zeros_like(x) for x in differentiable]
        grad_features, grad_center, grad_class_weight = found
        own = (
            x if x is None else x * size for x in map(shards.reduce, (grad_features, grad_center))
        )
        grad_terms = loss_steps.term_gradient(term_slopes, grad)
        return *own, grad_class_weight, grad_terms, None, None, None, None, None
