"""`embed` beside its bare network, and the gallery's search beside faiss."""

import statistics

import numpy as np
import pytest
import torch
from PIL import Image

import mlff
import mlff_kernels as mk
from mlff.data.synthetic import synthetic_faces
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork
from mlff.recognition.photos import embed_photos

from . import machine
from .racing import median_times


@pytest.fixture
def announce(benchmark, capsys):
    def run(title, ours, seconds):
        benchmark.pedantic(ours)
        benchmark.extra_info.update(seconds)
        (name, time), (peer, peer_time) = seconds.items()
        with capsys.disabled():
            print(
                f"\n{title}: {name} {time:.4f} s, {peer} {peer_time:.4f} s; {peer_time / time:.2f}×"
            )

    return run


def test_embed(announce, tmp_path):
    pixels = synthetic_faces(24, 5, size=112).store.pixels
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{index}.jpg", quality=90)
    network, bare = (
        FaceNetwork(Architecture(x, "iresnet18", 112, 512, mirror=False))
        for x in ("mlff", "am-softmax")
    )
    model = mlff.FaceModel(network, torch.zeros(0, 512), [], np.arange(0), True, False)
    bare.eval().requires_grad_(False)
    x = torch.from_numpy(pixels).float().permute(0, 3, 1, 2) / 127.5 - 1

    def forward(batch):
        return [bare.heads[0](bare.backbone(part)[-1]) for part in x.split(batch)]

    batch = min((4, 10, 40), key=lambda size: machine.seconds(lambda: forward(size), "cpu"))
    calls = {
        "embed": lambda: embed_photos(model, [tmp_path]),
        "bare iresnet18": lambda: forward(batch),
    }
    rounds = [[machine.seconds(call, "cpu") for call in calls.values()] for _ in range(5)]
    seconds = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    announce(f"{len(pixels)} aligned JPEGs", calls["embed"], seconds)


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
