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


def test_the_head_in_a_users_loop():
    pytest.importorskip("timm")
    names = {}
    exec("\n".join(blocks("docs/training.md", "python")), names)
    assert (names["features"].shape, names["templates"].shape) == ((32, 5, 128), (32, 128))
    assert (names["named"] == names["labels"]).float().mean() > 0.9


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


@pytest.fixture
def album(data, tmp_path, monkeypatch):
    """The working folder has the files that docs/recognition.md names."""
    for module in "cv2", "onnxruntime", "sklearn":
        pytest.importorskip(module)
    photos = shutil.copytree(data / "lfw-photos/photos", tmp_path / "photos")
    ann = min(photos.iterdir()).rename(tmp_path / "ann")
    for name, photo in zip(("ann.jpg", "new.jpg"), sorted(ann.iterdir()), strict=False):
        shutil.copy(photo, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFF_DETECTOR", str(data / "yunet/face_detection_yunet_2023mar.onnx"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return tmp_path


def check_script(script, *expected):
    out = subprocess.check_output(["bash", "-ec", script], text=True)
    for line in expected:
        assert re.search(line, out), out


def test_first_day(album, dlib_file, capsys):
    """A file of the model's name comes before the hub's, so dlib's weights stand in for SFace."""
    (album / "sface").symlink_to(dlib_file)
    check_script(
        blocks("docs/recognition.md", "sh")[0],
        r"threshold 0\.93\d+: match\n",
        r"Added 11\d templates",
        r"new\.jpg: Ann  \(Ann 0\.9",
        r"Sorted 1\d\d faces into \d\d people",
        "Wrote 116 templates",
    )
    assert (album / "named/new.jpg").exists() and (album / "sorted/people.csv").exists()
    names = {}
    exec("\n".join(blocks("docs/recognition.md", "python")), names)
    assert re.match(r"Comparison.*match=True\)\nAnn \[\('Ann', 0\.9", capsys.readouterr().out)
    assert [face.image for face in names["people"][0]] == [0, 1]


def test_a_model_of_your_own(album):
    script = blocks("docs/recognition.md", "sh")[1]
    check_script(script, "Aligned 116 of 116", "among 14 people", "from a fitted tail", "match\n")
    assert (album / "model.onnx").exists()


def test_help_needs_no_pytorch():
    code = (
        "import sys, mlff.cli; mlff.cli.build_parser().format_help(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
