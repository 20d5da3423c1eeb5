import shutil

import numpy as np
import pytest
from PIL import Image

import mlff
from mlff.faces.alignment import TEMPLATE, warp
from mlff.faces.detection import Detector
from mlff.faces.yunet import WEIGHTS

from .support import TINY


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
        is_near(detector.subject(mlff.read_image(path)).landmarks, x)
        for path, x in subjects.items()
    )
    assert len(subjects) == 120 and right >= 119


def test_large_photo_tight_crop_and_larger_bystander(detector, subjects):
    (path, points), *_, (other, _) = subjects.items()
    photo = Image.open(path)
    assert is_near(detector.subject(np.array(photo.resize((4000, 4000)))).landmarks, points * 16)
    assert is_near(detector.subject(np.array(photo)[80:180, 80:170]).landmarks, points - 80)
    scene = Image.new("RGB", (900, 450))
    scene.paste(Image.open(other).resize((450, 450)), (-100, 0))
    scene.paste(photo, (325, 100))
    assert is_near(detector.subject(np.array(scene)).landmarks, points + np.array([325, 100]))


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


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("[!.]*"))


@pytest.fixture
def album(detector, subjects, tmp_path):
    """Writes a folder of photos; each name gets the photo of that number."""

    def write(folder, **photos):
        for name, number in photos.items():
            (path := tmp_path / folder / f"{name.replace('_', '/')}.jpg").parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(list(subjects)[number], path)
        return tmp_path / folder

    return write


@pytest.mark.parametrize("moved", [False, True])
def test_crops_mirror_their_source(cli, album, tmp_path, moved):
    photos, out = album("photos", Ann_1=0, Ann_2=1, Bob_1=4, Cy_1=8), tmp_path / "crops"
    cli("align", photos, "--out", out)
    (out / "Ann/theirs.png").write_text("not a crop")
    (photos / "Ann/2.jpg").rename(photos / "Bob/2.jpg")
    shutil.rmtree(photos / "Cy")
    cli("align", photos.rename(tmp_path / "moved") if moved else photos, "--out", out)
    assert files(out) == ["Ann", "Ann/1.png", "Ann/theirs.png", "Bob", "Bob/1.png", "Bob/2.png"]
    assert "Removed 2 crops" in cli.messages and not (out / "Bob/2.png").stat().st_mode & 0o077


def test_a_second_source_adds_but_replaces_nothing(cli, album, tmp_path):
    out = tmp_path / "crops"
    cli("align", album("first", Ann_1=0), "--out", out)
    before = (out / "Ann/1.png").read_bytes()
    cli("align", album("second", Ann_1=4, Bob_1=8), "--out", out, fails="from another source")
    assert files(out) == ["Ann", "Ann/1.png"]
    cli("align", album("third", Ann_2=1), "--out", out)
    assert (
        files(out) == ["Ann", "Ann/1.png", "Ann/2.png"]
        and (out / "Ann/1.png").read_bytes() == before
    )


def test_version_1_folder_of_crops(cli, album, detector, tmp_path):
    photos, out = album("photos", Ann_1=0, Cy_1=8), tmp_path / "crops"
    for path in photos.glob("*/*"):
        (out / path.parent.name).mkdir(parents=True)
        Image.fromarray(detector.align(mlff.read_image(path))).save(
            out / path.parent.name / "1.png"
        )
    (out / ".mlff-aligned").write_text("version 1: five-point template, 112 x 112\n")
    assert mlff.open_faces(out).aligned
    cli("align", album("fewer", Ann_1=0), "--out", out, fails="has no photo in the source")
    cli("align", album("others", Ann_1=4, Cy_1=8), "--out", out, fails="from another source")
    cli("align", photos, "--out", out)
    assert (mlff.open_faces(out).digests() == mlff.open_faces(photos).digests()).all()


def test_whole_photo_among_crops_is_aligned(cli, album, tmp_path):
    out, run, gallery = tmp_path / "crops", tmp_path / "run", tmp_path / "a.db"
    cli("align", album("photos", Ann_1=0, Ann_2=1, Bob_1=4), "--out", out)
    photo = album("crops", Cy_1=8) / "Cy/1.jpg"
    mlff.train(out, run, **TINY)
    model = mlff.load(run)
    assert model.scan(photo).pictures[0] in model.photos, "it trained on the aligned picture"
    cli("enroll", run, gallery, "--people", out)
    assert mlff.Gallery(gallery, model).identify(photo)[0].candidates[0] == ("Cy", pytest.approx(1))


def test_download_is_pinned(data, tmp_path, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.delenv("MLFF_DETECTOR", raising=False)
    file = shutil.copy(data / "yunet" / WEIGHTS.name, tmp_path / "download")
    versions = {WEIGHTS.revision: file}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: versions[revision])
    with pytest.raises(mlff.NoFaceError):
        Detector().align(np.zeros((99, 99, 3), np.uint8))
    file.write_bytes(b"something else")
    with pytest.raises(mlff.MlffError, match="wrong checksum"):
        Detector().align(np.zeros((99, 99, 3), np.uint8))


def test_detecting_is_quiet_and_keeps_opencvs_log_level(detector, subjects, capfd):
    cv2 = pytest.importorskip("cv2")
    level = (logs := getattr(cv2.utils, "logging", cv2)).getLogLevel()
    assert detector.align(mlff.read_image(next(iter(subjects)))).shape == (112, 112, 3)
    assert (logs.getLogLevel(), capfd.readouterr().err) == (level, "")
