"""The gallery's search beside faiss."""

import numpy as np
import pytest
import torch

import mlff_kernels as mk

from .racing import median_times


@pytest.mark.parametrize("queries", [1, 16, 1000])
def test_search(announce, queries):
    faiss = pytest.importorskip("faiss")
    templates, probes = (
        torch.nn.functional.normalize(torch.randn(n, 640)).numpy() for n in (100_000, queries)
    )
    index = faiss.IndexFlatIP(640)
    index.add(templates)
    calls = {
        "search": lambda: mk.top_classes(*map(torch.from_numpy, (probes, templates)), 5),
        "faiss": lambda: index.search(probes, 5),
    }
    np.testing.assert_allclose(calls["search"]()[0], calls["faiss"]()[0], atol=1e-5)
    announce(f"{queries} queries in 100,000 templates", calls["search"], median_times(calls, "cpu"))
