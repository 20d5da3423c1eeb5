"""`embed` beside ONNX Runtime, and a photo's template beside face_recognition's."""

import os
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch

import mlff
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork

from . import machine
from .racing import LONG_BURST_SECONDS, median_times
from .test_commands import DLIB

NETWORKS = {
    "iresnet50": Architecture("mlff", "iresnet50", 112, 512, mirror=False),
    "compact": Architecture("mlff", "compact", 74, 128, border=5),
}


@pytest.fixture
def data():
    return Path(os.environ.get("MLFF_DATA") or pytest.skip("MLFF_DATA is not set"))


def per_item(calls, count):
    times = median_times(calls, "cpu", LONG_BURST_SECONDS)
    return {name: seconds / count for name, seconds in times.items()}


@pytest.mark.parametrize(("name", "counts"), [("iresnet50", (1, 24)), ("compact", (1, 100, 1000))])
def test_crops(announce, data, tmp_path, name, counts):
    """ONNX Runtime runs our export at its best batch size, and gets the crops resized already."""
    runtime = pytest.importorskip("onnxruntime")
    crops = [mlff.read_image(x) for x in sorted(data.glob("lfw/faces/[A-C]*/*"))[: max(counts)]]
    network = FaceNetwork(NETWORKS[name])
    model = mlff.FaceModel(
        network, torch.zeros(0, network.architecture.dim), [], np.arange(0), True, False
    )
    ready = np.stack([model.prepare(x, True) for x in crops])
    for layer in network.train().modules():  # so that its activations have a trained one's scale
        layer.momentum = 1
    network(torch.from_numpy(ready[:24]))
    network.eval()
    model.save(tmp_path / "model.safetensors")
    model = mlff.load(tmp_path)  # as users get one
    mlff.export_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")

    def peer(count, batch):
        parts = np.split(ready[:count], range(batch, count, batch))
        return np.concatenate([session.run(None, {"pixels": x})[0] for x in parts])

    for count in counts:
        batch = min((1, 8, 24, 64), key=lambda x: machine.seconds(lambda: peer(count, x), "cpu"))  # noqa: B023
        for title, images, aligned in (
            ("ready", ready, True),
            ("112 px", crops, True),
            ("checked", crops, None),
        ):
            calls = {
                "embed": lambda: model.embed(images[:count], aligned=aligned),  # noqa: B023
                "ONNX Runtime": lambda: peer(count, batch),  # noqa: B023
            }
            cosine = np.quantile(
                (calls["embed"]() * calls["ONNX Runtime"]()).sum(1), 0 if aligned else 0.05
            )
            assert cosine > 0.999
            announce(
                f"{name}, {count} {title} crops, cosine {cosine:.5f}",
                calls["embed"],
                per_item(calls, count),
            )


def test_photos(announce, data):
    """Run it on one core, as dlib runs: `taskset -c 0 env OMP_NUM_THREADS=1 pytest …`."""
    peer = pytest.importorskip("face_recognition")
    model = mlff.load(distribution("face-recognition-models").locate_file(DLIB))
    photos = sorted(data.glob("lfw-photos/photos/*/*"))[::4]

    def theirs(photo):
        pixels = peer.load_image_file(photo)
        return peer.face_encodings(pixels, peer.face_locations(pixels)[:1])

    for title, ours in {
        "together": lambda: model.embed(photos),
        "one at a time": lambda: list(map(model.embed, photos)),
    }.items():
        calls = {"embed": ours, "face_recognition": lambda: list(map(theirs, photos))}
        announce(f"{len(photos)} photos {title}", ours, per_item(calls, len(photos)))
