"""Starting from networks that others made."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import mlff
from mlff.data.synthetic import synthetic_faces
from mlff.models.architecture import Architecture
from mlff.models.network import FaceNetwork
from mlff.training.recipe import architecture_of, resolve

from .support import TINY, stopped_run

FACES = synthetic_faces(2, 2)


def needs_timm(name):
    """Older releases have no feature maps for these two families, and say so."""
    pytest.importorskip("timm", "1.1" if name.startswith(("gcvit", "coat")) else None)


@pytest.fixture
def insightface(tmp_path):
    """A state dict's file, and its network. It is made for 16 pixels, to be quick."""
    network = FaceNetwork(Architecture("am-softmax", "iresnet18", 16, 32, mirror=False)).eval()
    torch.save(network.backbone.state_dict() | network.heads[0].state_dict(), tmp_path / "a.pth")
    return {"backbone": "iresnet18", "weights": tmp_path / "a.pth", "freeze": True}, network


@pytest.mark.parametrize("method", ["mlff", "am-softmax"])
def test_freezing_keeps_the_pretrained_embedding(insightface, tmp_path, method):
    settings, network = insightface
    run = stopped_run(FACES, tmp_path / "run", **settings, method=method, epochs=5)
    settings["weights"].unlink()
    mlff.train(FACES, run, resume=True)
    pixels, trained = torch.randint(256, (2, 16, 16, 3)), mlff.load(run, device="cpu").network
    level = trained.feature_names.index("level 4")
    torch.testing.assert_close(trained(pixels)[:, level], network(pixels)[:, 0])


def test_an_embedding_that_does_not_fit_is_not_dropped_silently(insightface, tmp_path):
    with pytest.raises(mlff.MlffError, match="the pretrained embedding needs --dim 32"):
        mlff.train(FACES, tmp_path / "run", **TINY | {"dim": 64}, **insightface[0])


@pytest.mark.parametrize("name", ["hrnet_w18_small", "dla34", "gcvit_tiny", "coat_tiny"])
def test_timm_models_get_a_size_that_they_take(name):
    needs_timm(name)
    settings = resolve(mlff.Settings(backbone=name, dim=32), FACES, torch.device("cpu"))
    network = FaceNetwork(architecture_of(settings)).eval()
    assert network(torch.zeros(1, settings.size, settings.size, 3)).shape == (1, 5, 32)


def test_a_size_that_a_model_cannot_take(tmp_path):
    pytest.importorskip("timm")
    with pytest.raises(
        mlff.MlffError, match=r"dla34 cannot take images of 112 .* it takes 128, 160"
    ):
        mlff.train(FACES, tmp_path, backbone="dla34", size=112)


@pytest.mark.parametrize("name", ["coat_lite_tiny", "swin_tiny_patch4_window7_224"])
def test_tied_weights_and_windows(tmp_path, name):
    needs_timm(name)
    mlff.train(FACES, tmp_path, **TINY | {"size": 64, "epochs": 1}, backbone=name, freeze=True)
    model = mlff.load(tmp_path, precision="float32")
    together, alone = model.embed(FACES.photos()), model.embed(FACES.read(1))
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, rtol=1e-5)
    assert (together @ alone[0]).argmax() == 1


def test_a_model_from_the_hub_opens_without_it(tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 3}
    theirs = timm.create_model("vit_tiny_patch16_224", num_classes=0, **options)
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    config = {
        "architecture": "vit_tiny_patch16_224",
        "num_classes": 0,
        "model_args": options,
        "pretrained_cfg": {"mean": [0.25] * 3, "std": [0.5] * 3, "input_size": [3, 32, 32]},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    with monkeypatch.context() as patch:
        patch.setattr(
            "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: tmp_path / filename
        )
        settings = {"backbone": "hf_hub:owner/name", "pretrained": True, "freeze": True}
        mlff.train(FACES, tmp_path / "run", **TINY | {"size": 32}, **settings)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", None)
    backbone = mlff.load(tmp_path / "run", device="cpu").network.backbone
    assert torch.equal(backbone.body.model.pos_embed, theirs.pos_embed)
    assert backbone.mean.flatten().tolist() == [-0.5] * 3


@pytest.mark.parametrize(
    "chosen", [{"backbone": "hf_hub:a/b"}, {"backbone_options": {"checkpoint_path": "a.pth"}}]
)
def test_a_model_file_cannot_choose_what_is_fetched(chosen):
    pytest.importorskip("timm")
    with pytest.raises(mlff.MlffError, match=r"expected compact|may not set"):
        FaceNetwork(Architecture(**{"backbone": "resnet18"} | chosen))
