"""The manual's examples run as they are written, and print what it shows."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import mlff
from mlff import kinship
from mlff.data.synthetic import synthetic_faces
from mlff.training import run as training

from ..faces.conftest import write_people
from .support import blocks, check_page, run_command

pytest.importorskip("sklearn")


def test_the_readmes_loss():
    names = check_page("README.md", "python")
    torch.testing.assert_close(names["arcface"](names["features"], names["labels"]), names["plain"])


def test_the_readmes_photos(with_dlib):
    check_page("README.md", "console")


def test_the_demo(demo):
    check_page("docs/install.md")


def test_operators():
    pytest.importorskip("pytorch_metric_learning")
    names = check_page("docs/operators.md")
    assert names["fusion"].weight.grad.abs().sum() > 0


def test_recognition(with_dlib):
    check_page("docs/recognition.md")
    with Image.open("named/party.jpg") as drawing:
        assert drawing.size == (500, 250)
    assert {"person-01.jpg", "person-01", "people.csv", "faces.csv"} < {
        path.name for path in Path("sorted").iterdir()
    }


@pytest.mark.parametrize("page", ["thresholds", "evaluation"])
def test_other_pages_on_photos(page, with_dlib):
    check_page(f"docs/{page}.md")


@pytest.fixture
def short_runs(monkeypatch):
    """Runs take two epochs unless they ask for more."""
    resolve = training.resolve

    def shorter(settings, *rest):
        return resolve(mlff.Settings(**vars(settings) | {"epochs": settings.epochs or 2}), *rest)

    monkeypatch.setattr(training, "resolve", shorter)


def test_the_first_training_run(short_runs):
    """Generated people stand in for ORL's."""
    write_people(Path("orl"), synthetic_faces(4, 4))
    check_page("docs/training.md", "console")
    assert json.loads(Path("run/metrics.json").read_text())["held_out_photos"] == 4
    assert {"model.safetensors", "config.toml", "checkpoints"} < {
        path.name for path in Path("run").iterdir()
    }


def test_from_photos_to_a_model(album, short_runs):
    script = next(x for x in blocks("docs/training.md", "sh") if "mlff align" in x)
    aligned, _, trained, calibrated, verified = map(run_command, script.splitlines())
    assert aligned == "Aligned 116 of 116 photos into faces.\n"
    assert "Accuracy on 15 held-out photos" in trained
    assert "among 14 people" in calibrated
    assert f"threshold {mlff.load('mine').calibration.threshold():.4f}" in verified


def test_the_head_in_a_users_loop():
    pytest.importorskip("timm")
    check_page("docs/training.md", "python")


def test_kinship(quick_kinship):
    """Generated families stand in for the data that the page names."""
    folders = sorted(write_people(Path("DATA"), synthetic_faces(12, 2, size=64)).iterdir())
    pairs = [sorted(folder.iterdir()) for folder in folders]
    for name in "pairs.csv", "KinFaceW-I":
        Path(name).write_text("".join(f"{parent},{child}\n" for parent, child in pairs))
    for name, photo in zip(("parent.jpg", "child.jpg"), pairs[0], strict=True):
        Path(name).write_bytes(photo.read_bytes())
    table, trained, verified = map(run_command, blocks("docs/kinship.md", "sh")[0].splitlines())
    assert [line.split("  ")[0] for line in table.splitlines()[1:]] == list(kinship.RECIPES)
    assert trained.startswith("Wrote kin.safetensors") and Path("plots/roc.png").exists()
    result = kinship.load("kin.safetensors").verify("parent.jpg", "child.jpg")
    assert verified.startswith(f"Score {result.score:.4f}, threshold {result.threshold:.4f}: ")
