"""A photo is its content: through `align`, renaming, copying and saving again."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import mlff
from mlff.data import loading
from mlff.data.content import Origin, file_digest
from mlff.faces.detection import Detector
from mlff.kinship.datasets import open_pairs

from .support import TINY, flags

pytest.importorskip("sklearn")


def renamed(source, target, person, file=lambda name: f"x{name}"):
    for path in source.glob("*/*"):
        (folder := target / person(path.parent.name)).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(folder / file(path.name))
    return target


def with_copies(source, target):
    for path in list(shutil.copytree(source, target).rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    return target


@pytest.mark.parametrize(
    ("person", "file"),
    [
        (lambda name: name.replace("-", "+"), lambda name: name),
        (lambda name: str(9 - int(name[-1])), lambda name: f"x{name}"),
        (lambda name: f"synthetic-0-00{6 - int(name[-1])}", lambda name: f"{name}.bmp"),
    ],
    ids=["people", "numbers", "swapped and saved again"],
)
def test_renaming_changes_no_figure(model, people, tmp_path, person, file):
    folder = renamed(people, tmp_path, person, file)
    result = mlff.evaluate(model, folder)
    assert result == mlff.evaluate(model, people)
    assert (result.closed_set.photos, result.closed_set.overlap) == (14, "not trained on")
    assert result.verification is None and "verification" not in result


def test_calibration_and_pairs_know_renamed_people(model, people, strangers, tmp_path):
    folder = renamed(people, shutil.copytree(strangers, tmp_path / "all"), lambda x: f"new{x[-1]}")
    assert mlff.calibrate(model, folder, 0.01).people == 20
    a, c = (min(folder.glob(f"{name}/*")) for name in ("new0", "synthetic-1-000"))
    rows = [f"{a},{x},1\n{x},{c},0\n" for x in folder.glob("new0/*")]
    (tmp_path / "pairs.csv").write_text("".join(rows))
    result = mlff.evaluate(model, folder, pairs=tmp_path / "pairs.csv")
    assert result.verification.overlap == "trained on 1 of these 2 people"
    images = [path.read_bytes() for path in folder.glob("new0/*")]
    (tmp_path / "a.bin").write_bytes(pickle.dumps((images, [True] * 4)))
    assert (
        mlff.evaluate(model, tmp_path / "a.bin").verification.overlap
        == "trained on 6 of these 8 photos"
    )


def test_where_names_cannot_tell(model, strangers, tmp_path):
    def overlap(folder):
        return mlff.evaluate(model, folder).verification.overlap

    assert overlap(strangers) == "unseen people"
    assert overlap(renamed(strangers, tmp_path, lambda name: name[-3:])) == "overlap unknown"
    model.pretrained = True
    assert overlap(strangers) == "overlap unknown"


@pytest.mark.parametrize("streaming", [False, True])
def test_copies_do_not_leak_into_the_held_out_photos(cli, people, tmp_path, monkeypatch, streaming):
    if streaming:
        monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    folder = with_copies(people, tmp_path / "people")
    result = cli("train", folder, "--out", tmp_path / "run", *flags(epochs=1, workers=0))
    assert "56 photos are copies of other photos" in cli.messages
    assert (result["training_photos"], result["held_out_photos"]) == (84, 14)
    assert (
        len(np.intersect1d(mlff.load(tmp_path / "run").photos, mlff.open_faces(people).digests()))
        == 42
    )
    assert cli("eval", tmp_path / "run", folder)["closed_set"]["photos"] == 14


def test_copies_count_once_among_strangers(model, strangers, tmp_path, caplog):
    result = mlff.evaluate(model, folder := with_copies(strangers, tmp_path / "all"))
    assert result == mlff.evaluate(model, strangers)
    assert "80 photos are copies" in caplog.text
    assert mlff.calibrate(model, folder, 0.01).pairs == 80 * 76 // 2


def test_copies_in_a_kinship_list(families, tmp_path, caplog):
    pytest.importorskip("scipy")
    file = with_copies(families.parent, tmp_path / "all") / families.name
    header, rows = file.read_text().split("\n", 1)
    file.write_text(f"{header}\n{rows}{rows.replace('.png', ' - Copy.png')}")
    found, clean = (open_pairs(x, Detector()) for x in (file, families))
    np.testing.assert_equal(vars(found), vars(clean))
    assert "90 photos are copies" in caplog.text


@pytest.fixture
def photos(data, tmp_path):
    for person in sorted((data / "lfw-photos/photos").iterdir())[:5]:
        shutil.copytree(person, tmp_path / "photos" / person.name)
    return tmp_path / "photos"


@pytest.mark.parametrize("streaming", [False, True])
def test_photos_are_known_through_align(cli, detector, photos, tmp_path, monkeypatch, streaming):
    if streaming:
        monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    cli("align", photos, "--out", tmp_path / "faces")
    trained = mlff.train(tmp_path / "faces", tmp_path / "run", **TINY, workers=0)
    text = cli("eval", tmp_path / "run", photos, text=True)
    assert "Closed set, on 5 photos that were not trained on" in text
    assert cli("eval", tmp_path / "run", photos)["accuracy"] == trained.accuracy


def test_crops_of_another_tool_cannot_tell(cli, detector, data, photos, tmp_path):
    for path in photos.glob("*/*"):
        (folder := tmp_path / "faces" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "lfw/faces" / path.relative_to(photos), folder)
    mlff.train(tmp_path / "faces", tmp_path / "run", **TINY)
    assert "on 20 photos (overlap unknown)" in cli("eval", tmp_path / "run", photos, text=True)


def test_numbers_with_no_known_photo_need_a_task(people, strangers, tmp_path):
    known, others = (
        renamed(x, tmp_path / x.name, lambda name: name[-3:]) for x in (people, strangers)
    )
    mlff.train(known, tmp_path / "run", **TINY)
    model = mlff.load(tmp_path / "run")
    with pytest.raises(mlff.MlffError, match="numbers, not names"):
        mlff.evaluate(model, others)
    assert mlff.evaluate(model, others, task="closed").closed_set.photos == 7 * 4
    assert mlff.evaluate(model, others, task="open").verification.overlap == "overlap unknown"


def test_a_photo_its_crop_and_that_crop_saved_again_are_one(people, tmp_path, caplog):
    folder = shutil.copytree(people, tmp_path / "people")
    for path in sorted(folder.glob("*/*")):
        crop = Image.fromarray(mlff.read_image(path)[1:-1, 1:-1])
        origin = Origin(file_digest(path.read_bytes()), 1)
        crop.save(path.with_stem(f"crop{path.stem}"), pnginfo=origin.chunk())
        crop.save(path.with_name(f"again{path.stem}.bmp"))
    result = mlff.train(folder, tmp_path / "run", **TINY | {"epochs": 1})
    assert (result.training_photos, result.held_out_photos) == (3 * 42, 14)
    assert "112 photos are copies" in caplog.text
