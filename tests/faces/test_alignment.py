import shutil

import numpy as np
import pytest
from PIL import Image

import mlff
from mlff.data.alignment import TEMPLATE, Detector, warp


@pytest.fixture
def detector(data, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setenv("MLFF_DETECTOR", str(data / "yunet/face_detection_yunet_2023mar.onnx"))
    return Detector()


@pytest.fixture
def subjects(data):
    """Each photo's path, and its subject's five points."""
    rows = map(str.split, (data / "lfw-photos/landmarks.txt").read_text().splitlines())
    return {
        data / "lfw-photos/photos" / name: np.array(x, float).reshape(5, 2) for name, *x in rows
    }


def is_near(found, points):
    return np.linalg.norm(found - points, axis=1).mean() < 0.25 * np.linalg.norm(
        points[0] - points[1]
    )


@pytest.mark.parametrize("zoom", [1, 4])
def test_warp_undoes_a_similarity(zoom):
    crop = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    photo = np.rot90(crop).repeat(zoom, 0).repeat(zoom, 1)
    points = (np.stack([TEMPLATE[:, 1], 111 - TEMPLATE[:, 0]], 1) + 0.5) * zoom - 0.5
    np.testing.assert_allclose(warp(photo, points + 1e-5, TEMPLATE, 112), crop, atol=1)


def test_picks_the_subject(detector, subjects):
    right = sum(
        is_near(detector.landmarks(mlff.read_image(path)), x) for path, x in subjects.items()
    )
    assert len(subjects) == 120 and right >= 119


def test_large_photo_tight_crop_and_larger_bystander(detector, subjects):
    (path, points), *_, (other, _) = subjects.items()
    photo = Image.open(path)
    assert is_near(detector.landmarks(np.array(photo.resize((4000, 4000)))), points * 16)
    assert is_near(detector.landmarks(np.array(photo)[80:180, 80:170]), points - 80)
    scene = Image.new("RGB", (900, 450))
    scene.paste(Image.open(other).resize((450, 450)), (-100, 0))
    scene.paste(photo, (325, 100))
    assert is_near(detector.landmarks(np.array(scene)), points + np.array([325, 100]))


def test_align_command(cli, detector, subjects, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "crops"
    (photos / "Al/trip").mkdir(parents=True)
    for name in "a.jpg", "a.png", "trip/b.JPG":
        shutil.copy(next(iter(subjects)), photos / "Al" / name)
    Image.new("RGB", (300, 2)).save(photos / "blank.png")
    (photos / "broken.jpg").touch()
    result = cli("align", photos, "--out", out)
    assert list(result["failed"]) == [str(photos / "blank.png"), str(photos / "broken.jpg")]
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*.png")) == [
        "Al/a.png",
        "Al/a_.png",
        "Al/trip/b.png",
    ]
    assert mlff.open_faces(out).aligned
    cli("align", photos, "--out", photos, fails="inside the other")
    cli("align", out, "--out", photos, fails="holds other files")
    cli("align", photos, "--out", out, "--detector", photos / "blank.png", fails="not YuNet")


def test_crop_and_its_source_give_one_template(model, detector, subjects):
    model.aligned, model.detector = True, detector
    paths = list(subjects)[:3]
    crops = [detector.align(mlff.read_image(path)) for path in paths]
    np.testing.assert_allclose(model.embed(paths), model.embed(crops), atol=1e-5)
    assert not np.allclose(model.embed(paths, aligned=True), model.embed(crops), atol=1e-2)
    with pytest.raises(mlff.NoFaceError):
        model.embed(np.full((250, 250, 3), 90, np.uint8))
