"""class_scores for class weights that are split between processes.

The processes exchange their rows, and then two numbers a row. Logits are never sent.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from .checks import check_label_values

ELSEWHERE = -1  # the label of a row whose class another process has


def _gather(x: Tensor, counts: list[int], group: dist.ProcessGroup) -> Tensor:
    padded = x.new_zeros(max(counts), *x.shape[1:])
    padded[: len(x)] = x
    parts = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(parts, padded, group)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


class _Gather(torch.autograd.Function):
    """Every process's x, end to end. Its gradient is the sum of theirs, times `gain`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, counts: list[int], group: dist.ProcessGroup, gain: float
    ) -> Tensor:
        ctx.options = counts, group, gain
        return _gather(x, counts, group)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        counts, group, gain = ctx.options
        total = grad.contiguous() * gain
        dist.all_reduce(total, group=group)
        return total.split(counts)[group.rank()], None, None, None


def sharded_scores(
    score: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]],
    rows: Tensor,
    labels: Tensor,
    classes: int,
    ignore_index: int,
    group: dist.ProcessGroup,
) -> tuple[Tensor, Tensor]:
    """This process's rows against every shard. `score(rows, labels, ignore_index)` is local.

    The shard's gradient is that of the mean of the processes' losses, as DistributedDataParallel
    gives for other parameters; the rows' gradient is that of their own loss.
    """
    size, rank = group.size(), group.rank()
    counts, shards = _gather(
        labels.new_tensor([[len(rows), classes]]), [1] * size, group
    ).T.tolist()
    labels = _gather(labels, counts, group)
    check_label_values(labels, sum(shards), ignore_index)  # on every process, so that none hangs
    local = labels - sum(shards[:rank])
    ignored = labels == ignore_index
    known = (labels >= 0) & (labels < sum(shards))
    mine = (local >= 0) & (local < classes) & ~ignored
    local = torch.where(mine, local, torch.where(known | ignored, ELSEWHERE, classes))

    scores = torch.stack(score(_Gather.apply(rows, counts, group, size), local, ELSEWHERE))
    everyone = _Gather.apply(scores[None], [1] * size, group, 1 / size)
    target, lse = everyone.split(counts, 2)[rank].unbind(1)
    # A shard whose only class is the target has -inf, and no gradient.
    return target.sum(0), lse.clamp_min(torch.finfo(lse.dtype).min).logsumexp(0)
