import json
import logging
import shutil

import pytest
from PIL import Image

import mlff
from mlff.cli import main
from mlff.data.synthetic import synthetic_faces
from mlff.faces.detection import Detector

from .support import TINY


def write_people(folder, faces):
    for index, photo in enumerate(faces.photos()):
        path = folder / faces.people[faces.labels[index]] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo.read()).save(path)
    return folder


@pytest.fixture(autouse=True)
def plain_logging():
    """A command gives the logger its own handler and level."""
    yield
    logging.getLogger("mlff").handlers = []
    logging.getLogger("mlff").setLevel(logging.NOTSET)


@pytest.fixture
def detector(data, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setenv("MLFF_DETECTOR", str(data / "yunet/face_detection_yunet_2023mar.onnx"))
    return Detector()


@pytest.fixture(autouse=True)
def own_settings_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.fixture(scope="session")
def dlib(dlib_file, data):
    """Shared, so not to be changed."""
    pytest.importorskip("cv2")
    return mlff.load(dlib_file, detector=data / "yunet/face_detection_yunet_2023mar.onnx")


@pytest.fixture(scope="session")
def portraits(data, dlib):
    """Whole photos with one face, by person: three each."""
    found = {}
    for folder in sorted((data / "lfw-photos/photos").iterdir()):
        alone = [x for x in sorted(folder.iterdir()) if len(dlib.faces(x)) == 1]
        if len(alone) >= 3:
            found[folder.name] = alone[:3]
    return found


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """A folder of 7 generated people with 8 photos each."""
    return write_people(tmp_path_factory.mktemp("people"), synthetic_faces(7, 8))


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("strangers"), synthetic_faces(20, 4, seed=1))


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    """A list of 30 generated families, each a parent with two children."""
    folder = tmp_path_factory.mktemp("families")
    for index, pixels in enumerate(synthetic_faces(30, 3, size=64).store.pixels):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    rows = [f"{i + child}.png;{i}.png\n" for i in range(0, 90, 3) for child in (1, 2)]
    (folder / "pairs.csv").write_text("Child;Parent\n" + "".join(rows))
    return folder / "pairs.csv"


@pytest.fixture(scope="session")
def finished_run(people, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    mlff.train(people, run, **TINY | {"epochs": 25, "template": "equation-8"})
    return run


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy of a finished run on `people`, free to change."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def model(finished_run):
    return mlff.load(finished_run, device="cpu")


@pytest.fixture
def cli(capsys):
    """Runs a command and returns its JSON, or with `text` what it printed. With `fails`, checks
    that it ends in one line that holds that cause."""

    def call(*arguments, fails=None, text=False):
        capsys.readouterr()
        try:
            status = main([*map(str, arguments), *([] if text else ["--json"])])
        except SystemExit as stop:
            status = stop.code
        out, call.messages = capsys.readouterr()
        assert bool(status) == bool(fails), call.messages
        if fails:
            assert not out and fails in call.messages.splitlines()[-1], call.messages
            return None
        return out if text else json.loads(out)

    return call
