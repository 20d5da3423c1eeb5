import functools
import shutil

import pytest
from PIL import Image

import mlff.demo

from ..faces.conftest import families, plain_logging  # noqa: F401

# The manual shows LFW's photos under these names.
NAMES = (
    "Ann Ben Cal Dan Eva Fay Gus Hal Ian Jim Kit Leo Max Ned Oli Pat Quin Ray Sam Ted Uma Vic Wes "
    "Xia Yan Zed Abe Bob Cy Dov"
)
ONE_DEMO = functools.cache(mlff.demo.demo)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def demo(monkeypatch):
    """It runs once for all tests."""
    monkeypatch.setattr(mlff.demo, "demo", ONE_DEMO)


@pytest.fixture
def quick_kinship(monkeypatch):
    for module in "matplotlib", "skimage", "sklearn":
        pytest.importorskip(module)
    monkeypatch.setattr("mlff.kinship.rbfn.STEPS", 2)


@pytest.fixture
def album(data, tmp_path, monkeypatch):
    """The working folder has the photos that the manual names."""
    for module in "cv2", "onnxruntime", "sklearn":
        pytest.importorskip(module)
    monkeypatch.setenv("MLFF_DETECTOR", str(data / "yunet/face_detection_yunet_2023mar.onnx"))
    people = sorted((data / "lfw-photos/photos").iterdir())
    for name, person in zip(NAMES.split(), people, strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number, photo in enumerate(sorted(person.iterdir()), 1):
            shutil.copyfile(photo, tmp_path / f"photos/{name}/{number}.jpg")
    ann = (tmp_path / "photos/Ann").rename(tmp_path / "Ann")
    shutil.copyfile(ann / "1.jpg", tmp_path / "ann.jpg")
    shutil.copyfile(ann / "2.jpg", tmp_path / "new.jpg")
    party = Image.new("RGB", (500, 250))
    for place, photo in enumerate([ann / "3.jpg", min(data.glob("lfw/faces/Aaron_Eckhart/*"))]):
        with Image.open(photo) as image:
            party.paste(image, (320 * place, 70 * place))
    party.save(tmp_path / "party.jpg", quality=95)


@pytest.fixture
def with_dlib(album, dlib_file, tmp_path, monkeypatch):
    """A copy, since a calibration is saved beside it."""
    shutil.copyfile(dlib_file, tmp_path / dlib_file.name)
    monkeypatch.setenv("MODEL", dlib_file.name)
