from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.nn import functional

import mlff
from mlff.data.synthetic import synthetic_faces
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork
from mlff.models.pretrained.insightface import read_state
from mlff.training.insightface import load_insightface

IMAGES = synthetic_faces(3, 2).store.pixels


def test_templates_give_equation_8(model):
    features = model.features(IMAGES[1:3])[0].double()
    w = torch.exp(
        -((features - model.network.decision_center) ** 2).sum(-1) / features.shape[-1]
    )  # (7)
    expected = sum(
        w[0, i] * w[1, i] * functional.cosine_similarity(*features[:, i], 0) for i in range(5)
    )
    literal, unit = model.embed(IMAGES[1:3], unit=False), model.embed(IMAGES[1:3])
    assert literal[0] @ literal[1] == pytest.approx(expected.item(), abs=1e-6)
    np.testing.assert_allclose(
        unit, literal / np.linalg.norm(literal, axis=1, keepdims=True), atol=1e-6
    )


def test_one_image_many_or_none(model):
    many = model.embed(IMAGES)
    assert (many.shape, many.dtype, model.embed([]).shape) == ((6, 160), np.float32, (0, 160))
    for one in (
        IMAGES[0],
        [IMAGES[0]],
        iter(IMAGES[:1]),
        torch.from_numpy(IMAGES[0]).permute(2, 0, 1),
    ):
        np.testing.assert_allclose(model.embed(one), many[:1], atol=1e-5)


def test_bad_images_are_reported_one_by_one(model):
    batch = [IMAGES[0], np.zeros((30, 30, 3), np.uint8), "missing.jpg", IMAGES[1]]
    templates, failures = model.embed_each(batch)
    np.testing.assert_allclose(templates, model.embed(IMAGES[:2]), atol=1e-5)
    assert {i: type(error) for i, error in failures.items()} == {
        1: mlff.NoFaceError,
        2: mlff.ImageError,
    }
    with pytest.raises(mlff.NoFaceError, match="image 1: found no face"):
        model.embed(batch)


def test_saved_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "copy.safetensors")
    copy = mlff.load(tmp_path / "copy.safetensors", device="cpu")
    assert (copy.fingerprint(), copy.people) == (model.fingerprint(), model.people)
    np.testing.assert_array_equal(copy.embed(IMAGES), model.embed(IMAGES))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "3"}, "needs a newer MLFF"),
        ({"format": "pt"}, "not an MLFF face model"),
        ({"info": "{}"}, "damaged"),
        ({"info": "{}", "version": "1"}, "damaged"),
    ],
)
def test_foreign_model_files(run, change, cause):
    with safe_open(run / "model.safetensors", "pt") as file:
        save_file(load_file(run / "model.safetensors"), run / "other", file.metadata() | change)
    with pytest.raises(mlff.MlffError, match=cause):
        mlff.load(run / "other")


@pytest.mark.parametrize(
    ("name", "millions"),
    [("iresnet18", 24.03), ("iresnet34", 34.14), ("iresnet50", 43.59), ("iresnet100", 65.16)],
)
def test_iresnet_sizes(name, millions):
    with torch.device("meta"):
        network = FaceNetwork(Architecture("am-softmax", name, 112, 512))
    assert sum(x.numel() for x in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)


def insightface_forward(x, state):
    """iresnet18 from its published description. It makes up each weight as it comes to it."""

    def weight(name, *shape, mean=0.0, std=0.1):
        return state.setdefault(name, mean + std * torch.randn(shape))

    def norm(x, name):
        statistics = (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0))
        state[f"{name}.num_batches_tracked"] = torch.tensor(1)
        return functional.batch_norm(
            x, *(weight(f"{name}.{key}", x.shape[1], mean=m) for key, m in statistics)
        )

    def conv(x, name, width, side=3, stride=1):
        kernel = weight(f"{name}.weight", width, x.shape[1], side, side, std=0.02)
        return functional.conv2d(x, kernel, None, stride, side // 2)

    def prelu(x, name):
        return functional.prelu(x, weight(f"{name}.weight", x.shape[1]))

    x = prelu(norm(conv(x, "conv1", 64), "bn1"), "prelu")
    for layer, width in enumerate([64, 128, 256, 512], 1):
        for block, stride in enumerate([2, 1]):
            at = f"layer{layer}.{block}"
            y = prelu(
                norm(conv(norm(x, f"{at}.bn1"), f"{at}.conv1", width), f"{at}.bn2"), f"{at}.prelu"
            )
            y = norm(conv(y, f"{at}.conv2", width, 3, stride), f"{at}.bn3")
            x = y + (
                x
                if block
                else norm(conv(x, f"{at}.downsample.0", width, 1, 2), f"{at}.downsample.1")
            )
    x = functional.linear(
        norm(x, "bn2").flatten(1), weight("fc.weight", 512, 25088, std=0.01), weight("fc.bias", 512)
    )
    return norm(x, "features")


def test_insightface_state_dict(tmp_path):
    pixels, state = torch.randint(256, (1, 112, 112, 3)), {}
    expected = insightface_forward((pixels.permute(0, 3, 1, 2) - 127.5) / 127.5, state)
    torch.save(state, file := tmp_path / "backbone.pth")
    network = FaceNetwork(Architecture("mlff", "iresnet18", 112, 512, mirror=False)).eval()
    load_insightface(network, read_state(file), file)
    torch.testing.assert_close(network(pixels)[:, 3], expected, atol=1e-3, rtol=1e-3)
    with pytest.raises(mlff.MlffError, match="not weights of iresnet34"):
        load_insightface(FaceNetwork(Architecture("mlff", "iresnet34", 16)), state, file)
    torch.save({"code": Path.cwd}, file)
    with pytest.raises(mlff.MlffError, match="not a state dict of plain tensors"):
        read_state(file)
