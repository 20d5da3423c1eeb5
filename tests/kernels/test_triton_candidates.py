"""The tuner may pick any candidate, so each one's numbers are checked."""

import pytest

pytest.importorskip("triton")
from mlff_kernels.ops import tuning
from mlff_kernels.ops.fusion import triton as fusion

from .cases import check_fusion, check_loss, fusion_inputs, margin_inputs

NOT_OFFERED = {"cpu", "cuda"}


@pytest.fixture(params=range(3))
def candidate(request, monkeypatch):
    def run_one(run, tilings):
        run(tiling := tilings[request.param % len(tilings)])
        return tiling

    monkeypatch.setattr(tuning, "_chosen", {})
    monkeypatch.setattr(tuning, "_milliseconds", lambda *_: 0)
    monkeypatch.setattr(tuning, "_run_first_that_fits", run_one)


@pytest.mark.parametrize("small_batch_rows", [0, 4096])
@pytest.mark.parametrize("shape", [(4, 80, 3, 32), (6, 35, 5, 6), (2, 48, 1, 272)], ids=str)
def test_fusion(target, candidate, monkeypatch, shape, small_batch_rows):
    monkeypatch.setattr(fusion, "SMALL_BATCH_ROWS", small_batch_rows)
    monkeypatch.setattr(fusion, "CENTER_PARTS", 3)
    for dtype in target.dtypes:
        check_fusion("triton", fusion_inputs((70,), *shape, dtype, target.device))


def test_loss(target, candidate):
    for dtype in target.dtypes:
        check_loss("triton", margin_inputs((140,), 48, 300, dtype=dtype, device=target.device))
