"""The docs' examples, as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/operators.md"])
def test_operator_examples(page):
    pytest.importorskip("pytorch_metric_learning")
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["features"].grad.abs().sum() > 0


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
