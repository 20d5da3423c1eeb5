"""The docs' examples, as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from mlff.cli import main
from mlff.data.synthetic import synthetic_faces

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_swap():
    names = {}
    exec("\n".join(blocks("README.md", "python")), names)
    torch.testing.assert_close(names["after"], names["before"])


def test_operator_examples():
    pytest.importorskip("pytorch_metric_learning")
    names = {}
    exec("\n".join(blocks("docs/operators.md", "python")), names)
    assert names["features"].grad.abs().sum() > 0


@pytest.mark.parametrize("page", ["training", "kinship"])
def test_commands(page, tmp_path, monkeypatch):
    """They run with small inputs under the names that the page uses."""
    for module in "matplotlib", "skimage", "sklearn":
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    faces = synthetic_faces(12, 4, size=64)
    for index, label in enumerate(faces.labels):
        Path(f"DATA/p{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(faces.read(index)).save(f"DATA/p{label}/{index % 4}.jpg")
    for name in "pairs.csv", "KinFaceW-I":
        Path(name).write_text("".join(f"DATA/p{i}/0.jpg,DATA/p{i}/1.jpg\n" for i in range(12)))
    for name in "parent.jpg", "child.jpg":
        shutil.copy("DATA/p0/0.jpg", name)
    monkeypatch.setattr("mlff.kinship.rbfn.STEPS", 2)
    lines = blocks(f"docs/{page}.md", "sh")[0].splitlines()
    assert lines and [main(shlex.split(line)[1:]) for line in lines] == [0] * len(lines)


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    for page in pages:
        for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page}: {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [x.lower().replace(" ", "-") for x in titles], f"{page}: {anchor}"
    assert all(f"(docs/{page.name})" in pages[0].read_text() for page in pages[1:])


def test_walk_through(data, tmp_path, monkeypatch, capsys):
    for module in "cv2", "onnxruntime", "sklearn":
        pytest.importorskip(module)
    photos = shutil.copytree(data / "lfw-photos/photos", tmp_path / "photos")
    for name, photo in zip(
        ("ann.jpg", "new.jpg"), sorted(max(photos.iterdir()).iterdir()), strict=False
    ):
        shutil.copy(photo, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFF_DETECTOR", str(data / "yunet/face_detection_yunet_2023mar.onnx"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    out = subprocess.check_output(
        ["bash", "-ec", blocks("docs/recognition.md", "sh")[0]], text=True
    )
    for line in (
        "Aligned 120 of 120",
        "among 15 people",
        "from a fitted tail",
        "Added 1 templates",
        r"new\.jpg: \w+  \(Ann",
        "match\n",
    ):
        assert re.search(line, out)
    assert (tmp_path / "model.onnx").exists() and (tmp_path / "templates.npz").exists()
    exec("\n".join(blocks("docs/recognition.md", "python")), {})
    assert "Ann" in capsys.readouterr().out


def test_help_needs_no_pytorch():
    code = (
        "import sys, mlff.cli; mlff.cli.build_parser().format_help(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
