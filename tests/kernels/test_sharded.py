"""The losses with class weights split between processes, over gloo on this machine."""

import copy
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import mlff_kernels as mk

from . import oracle
from .cases import mlff_inputs

# Classes and batch divide unevenly; the last shard holds no target; one label is ignored.
LABELS = torch.tensor([0, 3, 1, -100, 2, 3, 0])


def check_loss(name, backend, cuts, dtype=torch.float64, **options):
    """`cuts` are where the batch is divided."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    features, center, weight, _ = mlff_inputs((7,), classes=7, dtype=torch.float64)
    scale, margins = torch.tensor(12.0).double(), torch.linspace(0.1, 0.5, 7).double()
    shared = [center, scale] if name == "mlff_loss" else [scale]
    features = features if name == "mlff_loss" else features[:, 0]
    options |= {"kind": "arc", "label_smoothing": 0.1}
    loss_weight = torch.linspace(0.5, 2, 7)

    def step(function, features, margins, labels, weight, dtype=torch.float64):
        leaves = [
            x.to(dtype, copy=True).requires_grad_() for x in (features, margins, weight, *shared)
        ]
        x, m, w, *center, s = leaves
        loss = function(x, *center, w, labels, scale=s, margin=m, **options)
        return [x.double() for x in (loss, *torch.autograd.grad(loss.sum(), leaves))]

    def samples_of(rank):
        return [x.tensor_split(cuts)[rank] for x in (features, margins, LABELS)]

    exact = partial(getattr(oracle, name), weight=loss_weight)
    each = {r: step(exact, *samples_of(r), weight) for r in range(ranks) if len(samples_of(r)[0])}
    shard_gradient = (sum(x[3] for x in each.values()) / ranks).chunk(ranks)[rank]
    # The loss weights may be the shard's or everyone's, and sizes may be exchanged or given.
    sizes = [(len(samples_of(r)[0]), len(weight.chunk(ranks)[r])) for r in range(ranks)]
    for given in (
        {"weight": loss_weight.chunk(ranks)[rank]},
        {"weight": loss_weight, "process_sizes": sizes},
    ):
        fused = partial(getattr(mk, name), backend=backend, process_group=dist.group.WORLD, **given)
        found = step(fused, *samples_of(rank), weight.chunk(ranks)[rank], dtype)
        expected = each.get(rank) or [torch.zeros_like(x) for x in found]
        limits = {} if dtype is torch.float64 else {"rtol": 1e-4, "atol": 1e-4}
        assert_close(found, [*expected[:3], shard_gradient, *expected[4:]], **limits)


def check_module():
    rank, ranks = dist.get_rank(), dist.get_world_size()
    features, _, weight, _ = mlff_inputs((7,), classes=7)
    features, own = features[:, 0], lambda x: x.chunk(ranks)[rank]
    options = {"kind": "adaface", "reduction": "none"}
    whole = mk.MarginLoss(24, 7, **options)
    shard = mk.MarginLoss(24, len(own(weight)), process_group=dist.group.WORLD, **options)
    whole.weight.data, shard.weight.data = weight, own(weight)
    shard = copy.deepcopy(shard)
    assert shard.process_group is dist.group.WORLD
    assert_close(shard(own(features), own(LABELS)), own(whole(features, LABELS)))
    assert_close((shard.running_mean, shard.running_std), (whole.running_mean, whole.running_std))
    compiled = torch.compile(shard.eval(), backend="eager")
    assert_close(compiled(own(features), own(LABELS)), own(whole.eval()(features, LABELS)))
    with pytest.raises(IndexError, match="labels: got 7, expected 0 to 6"):
        shard(own(features), own(LABELS.masked_fill(LABELS == 1, 7)))
    with pytest.raises(ValueError, match=r"process_sizes: got \[\(1, 1\)\], expected"):
        shard(own(features), own(LABELS), process_sizes=[(1, 1)])
    sizes = [(len(x), len(x)) for x in LABELS.chunk(ranks)]
    with mock.patch.object(torch.Tensor, "tolist", None):  # given sizes are not read back
        shard(own(features), own(LABELS), process_sizes=sizes).sum().backward()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(
            shard(own(features), own(LABELS)).sum(), shard.weight, create_graph=True
        )
    nothing = shard(features[:0], LABELS[:0])
    assert not torch.autograd.grad(nothing.sum(), shard.weight)[0].any()


def check(rank, ranks, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    uneven, one_empty = [2, 5][: ranks - 1], [0, 3][: ranks - 1]
    for name in "mlff_loss", "margin_loss":
        for backend in "cpu", "torch", "reference":
            check_loss(name, backend, uneven, reduction="none")
            check_loss(name, backend, uneven, reduction="mean")
            check_loss(name, backend, one_empty, reduction="sum")
    if "triton" in mk.available_backends() and ranks == 2:
        check_loss("mlff_loss", "triton", uneven, torch.float32, reduction="mean")
    check_module()
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_give_the_single_process_result(ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(check, (ranks, tmp_path / "store"), ranks)
