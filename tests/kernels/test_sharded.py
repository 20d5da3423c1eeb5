"""The losses with class weights split between processes, over gloo on this machine."""

from functools import partial

import pytest
import torch
import torch.distributed as dist

import mlff_kernels as mk

from . import oracle
from .cases import mlff_inputs


def check(rank, ranks, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    # Classes and batch divide unevenly; the last shard holds no target; one label is ignored.
    features, center, weight, _ = mlff_inputs((7,), classes=7, dtype=torch.float64)
    labels = torch.tensor([0, 3, 1, -100, 2, 3, 0])
    for name, inputs in (
        ("mlff_loss", (features, center, weight)),
        ("margin_loss", (features[:, 0], weight)),
    ):
        whole = [x.clone().requires_grad_() for x in inputs]
        losses = getattr(oracle, name)(*whole, labels, kind="arc", reduction="none")
        losses.sum().backward()

        mine = [
            (x if x is center else x.chunk(ranks)[rank]).clone().requires_grad_() for x in inputs
        ]
        fused = partial(
            getattr(mk, name), *mine, kind="arc", reduction="none", process_group=dist.group.WORLD
        )
        found = fused(labels.chunk(ranks)[rank])
        found.sum().backward()
        torch.testing.assert_close(found, losses.chunk(ranks)[rank])
        torch.testing.assert_close(mine[0].grad, whole[0].grad.chunk(ranks)[rank])
        torch.testing.assert_close(mine[-1].grad * ranks, whole[-1].grad.chunk(ranks)[rank])
        if name == "mlff_loss":
            dist.all_reduce(mine[1].grad)
            torch.testing.assert_close(mine[1].grad, whole[1].grad)
        with pytest.raises(IndexError, match="labels: got 7, expected 0 to 6"):
            fused(labels.masked_fill(labels == 1, 7).chunk(ranks)[rank])
    dist.destroy_process_group()


@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_give_the_single_process_result(ranks, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(check, (ranks, tmp_path / "store"), ranks)
