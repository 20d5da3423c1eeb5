"""Any candidate tiling may be chosen, so each one's numbers are checked."""

import pytest

pytest.importorskip("triton")
from mlff_kernels.ops.subspace_fuse import triton as fusion

from .cases import check_fusion, check_loss, fusion_inputs, mlff_inputs
from .support import triton_tiling

NOT_OFFERED = {"cpu", "cuda", "torch"}


@pytest.fixture(params=range(2))
def candidate(request, target):
    with triton_tiling(request.param):
        yield


@pytest.mark.parametrize("small_batch_rows", [0, 4096])
@pytest.mark.parametrize("shape", [(4, 80, 3, 32), (6, 35, 5, 6), (2, 48, 1, 272)], ids=str)
def test_fusion(target, candidate, monkeypatch, shape, small_batch_rows):
    monkeypatch.setattr(fusion, "SMALL_BATCH_ROWS", small_batch_rows)
    monkeypatch.setattr(fusion, "CENTER_PARTS", 3)
    for dtype in target.dtypes:
        check_fusion("triton", fusion_inputs((70,), *shape, dtype, target.device))


def test_loss(target, candidate):
    for dtype in target.dtypes:
        check_loss("triton", mlff_inputs((140,), 48, 300, 1, dtype, target.device))
